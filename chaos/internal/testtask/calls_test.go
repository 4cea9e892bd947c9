package testtask

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"example.com/jobtracker/chaos/internal/history"
)

func TestACallWhoseAnswerWasCutShortStaysInDoubtAndHidesNoOther(t *testing.T) {
	path := filepath.Join(t.TempDir(), "calls")
	file, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	killed, other := &recordedMaster{attempt: "killed", file: file}, &recordedMaster{attempt: "other", file: file}
	for _, v := range []*recordedMaster{killed, other} {
		if err := v.record(&history.MasterCall{Kind: history.Register}, func() error { return nil }); err != nil {
			t.Fatal(err)
		}
		if v == killed {
			end, _ := file.Seek(-5, io.SeekEnd)
			_ = file.Truncate(end)
		}
	}
	calls, err := ReadCalls(path, 0)
	if err != nil || len(calls) != 2 || calls[0].Outcome != history.Unknown || calls[1].Outcome != history.OK || calls[1].Attempt != "other" {
		t.Errorf("got %+v, %v", calls, err)
	}
}
