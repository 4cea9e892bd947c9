//go:build linux

package main

import (
	"testing"
	"time"

	"example.com/jobtracker/api"
)

func TestEachScheduleMustFireOnceForTheMinute(t *testing.T) {
	due := time.Date(2030, 1, 2, 3, 4, 0, 0, time.UTC)
	first, second := &api.ScheduledBy{Schedule: "a", ScheduledAt: "2030-01-02T03:04:00Z"}, &api.ScheduledBy{Schedule: "b", ScheduledAt: "2030-01-02T03:04:00Z"}
	for name, made := range map[string][]*api.ScheduledBy{
		"right":        {first, second},
		"one missing":  {first},
		"one twice":    {first, second, first},
		"another slot": {first, {Schedule: "b", ScheduledAt: "2030-01-02T03:05:00Z"}},
		"no schedule":  {first, nil},
	} {
		if err := checkRuns(made, 2, due); (err == nil) != (name == "right") {
			t.Errorf("%s: %v", name, err)
		}
	}
}
