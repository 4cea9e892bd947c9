package nodemanager_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/node/nodemanager"
)

func TestAReportSaysHowBusyAnAttemptKeptItsGPU(t *testing.T) {
	bin := t.TempDir()
	asked := filepath.Join(bin, "asked")
	script := fmt.Sprintf("#!/bin/sh\ncase $1 in *utilization*) echo '0, GPU-a, 90'; echo '1, GPU-b, 40'; echo >>%s;; esac\n", asked)
	check(t, os.WriteFile(filepath.Join(bin, "nvidia-smi"), []byte(script), 0o700))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	_, s := connected(t, func(c *nodemanager.Config) { c.GPUs = new(int64(2)) })
	g := newGate(t)
	orders := order(shell("%s", g.wait()))
	orders.Start[0].Gpus = []int32{1}
	id := s.send(orders)
	eventually(t, "the first sample has been taken in", func() bool {
		lines, _ := os.ReadFile(asked)
		return len(lines) > 1
	})
	g.open(t)
	if end := s.end(id, api.Attempt_SUCCEEDED); end.GetMeanBusyMilliGpus() != 400 || end.MeanMemoryBytes <= 0 || end.MeanMemoryBytes > end.PeakMemoryBytes {
		t.Errorf("got %v", end)
	}
}
