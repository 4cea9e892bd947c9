package nodemanager

import (
	"fmt"
	"strings"
	"testing"
)

func TestCheckRefusesResourcesThatTheLeaderWould(t *testing.T) {
	counts := func(n int) map[string]int64 {
		all := map[string]int64{}
		for i := range n {
			all[fmt.Sprint("r", i)] = 1
		}
		return all
	}
	longLabels := map[string]string{}
	for name := range counts(maxLabels) {
		longLabels[name] = strings.Repeat("v", maxLabelBytes)
	}
	for words, c := range map[string]Config{
		"":                     {GPUs: new(int64(64)), Resources: counts(32), MemoryBytes: 1 << 50},
		"the labels come to":   {Labels: longLabels},
		"--gpus must be":       {GPUs: new(int64(65))},
		"the limit of 32":      {Resources: counts(33)},
		"memory must be":       {MemoryBytes: 1<<50 + 1},
		`"gpus" cannot name`:   {Resources: map[string]int64{"gpus": 1}},
		`the count of "seats"`: {Resources: map[string]int64{"seats": -1}},
	} {
		c.Name, c.Insecure, c.Join = "n1", true, []string{"127.0.0.1:8021"}
		if err := c.Check(); (err == nil) != (words == "") || err != nil && !strings.Contains(err.Error(), words) {
			t.Errorf("got %v; want %q", err, words)
		}
	}
}
