package leader

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestASilenceIsJudgedByTheTimeoutAtItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &idleTimer{began: time.Now()}
		var pace atomic.Int64
		time.AfterFunc(time.Second, w.heard)
		time.AfterFunc(2*time.Second, func() { pace.Store(9) })
		err := w.watch(t.Context(), func() time.Duration { return streamSilence * time.Duration(1+pace.Load()) })
		if took, want := time.Since(w.began), time.Second+10*streamSilence; !errors.Is(err, errSilent) || took != want {
			t.Fatalf("got %v after %v, want it silent after %v", err, took, want)
		}
	})
}
