package storage

import (
	"context"
	"errors"
	"syscall"
	"testing"
)

func TestWhatNFSMayHaveCachedIsAskedAgain(t *testing.T) {
	p := Path{Scheme: SchemeFile, Name: t.TempDir() + "/file"}
	for _, c := range []struct {
		answers []error
		want    error
	}{
		{[]error{syscall.ENOENT, nil}, nil},
		{[]error{syscall.ENOENT, syscall.ENOENT}, syscall.ENOENT},
		{[]error{syscall.ESTALE, syscall.ESTALE, nil}, nil},
		{[]error{syscall.ESTALE, syscall.ENOENT}, syscall.ENOENT},
		{[]error{syscall.EBUSY, nil}, nil},
		{[]error{syscall.EIO}, syscall.EIO},
	} {
		asked := 0
		err := uncached(t.Context(), p, func() error {
			asked++
			return c.answers[asked-1]
		})
		if !errors.Is(err, c.want) || asked != len(c.answers) {
			t.Errorf("%v gave %v after %d calls", c.answers, err, asked)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := uncached(ctx, p, func() error { return syscall.ESTALE }); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled call gave %v", err)
	}
}
