package quota

import (
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
)

// takeSchedule takes what a definition needs beyond the one that it replaces.
func (c *Claim) takeSchedule(put *statepb.PutSchedule) error {
	size, rate := share.One(fsm.WeighSubmission(put.Definition.GetJob())), share.Amount{Items: put.Definition.GetJobsPerHour()}
	if old := c.view.Schedule(put.Id); old != nil && old.User == put.User {
		size, rate = size.Minus(share.One(fsm.WeighSubmission(old.Definition.Job))), rate.Minus(share.Amount{Items: old.Definition.JobsPerHour})
	}
	// What is given back makes room only once that has been committed.
	if err := c.take(fsm.Schedules, share.Amount{Items: size.Items, Bytes: max(size.Bytes, 0)}); err != nil {
		return err
	}
	return c.take(fsm.ScheduledJobs, share.Amount{Items: max(rate.Items, 0)})
}

// takeRuns takes what so many submissions of a schedule's job would.
func (c *Claim) takeRuns(id uint64, runs int64) error {
	s := c.view.Schedule(id)
	if s == nil || runs == 0 {
		return nil
	}
	if err := c.checkDeliveriesOf(s.Definition.Job); err != nil {
		return err
	}
	return c.take(fsm.Jobs, share.Amount{Items: fsm.CountJobs(s.Definition.Job), Bytes: s.Weight()}.Times(runs))
}
