package joblog

import (
	"slices"
	"testing"

	"example.com/jobtracker/api"
)

func TestTasksThatWaitForARetryDoNotHideLaterOnes(t *testing.T) {
	const tasks = 2000
	w := newWindow(&api.Array{Ranges: []*api.Array_Range{{First: 1, Last: tasks}}}, nil)
	sightings := map[int64]int{}
	for range 100 {
		indexes := w.fill()
		if len(indexes) > maxWindow || !slices.IsSorted(indexes) {
			t.Fatalf("the window is %v", indexes)
		}
		var seen []*api.Task
		for _, index := range indexes {
			seen = append(seen, &api.Task{Index: index})
			sightings[index]++
		}
		w.advance(seen)
		for _, index := range indexes {
			w.setAside(index)
		}
	}
	for index := int64(1); index <= tasks; index++ {
		if sightings[index] < 2 || w.dropped(index) {
			t.Fatalf("task %d was asked for %d times; dropped: %v", index, sightings[index], w.dropped(index))
		}
	}
	if progress := w.progress(); progress.Below != maxUnread+1 || len(progress.Except) != maxUnread {
		t.Errorf("with nothing read, the progress is below %d, but for %d", progress.Below, len(progress.Except))
	}
}
