package store

import (
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
)

// OpenBytes returns, by class, what the segments that this leader writes hold beyond what a view counts.
func (l *Leader) OpenBytes(view *fsm.View) map[statepb.Segment_Class]int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	bytes := map[statepb.Segment_Class]int64{}
	for user, segments := range l.readable {
		for id, open := range segments {
			if !fsm.IsSealed(view.Segment(user, id)) {
				bytes[open.lane.class] += open.writer.Size()
			}
		}
	}
	return bytes
}
