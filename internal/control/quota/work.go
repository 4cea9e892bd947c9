package quota

import (
	"fmt"
	"maps"
	"math"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
)

// Killing, retrying or deleting a job goes through the records of its tasks, and every other command waits meanwhile.
// So a user has one such heavy command under way at a time, and then rests for some times as long as it took.
const (
	heavyTasks = 20_000
	restFactor = 4
	// tasksPerStep is about what a workflow's step costs, beside its own tasks.
	tasksPerStep = 10
)

// busy is the end of the rest of a user whose heavy command is still under way.
var busy = time.Unix(math.MaxInt32, 0)

func isHeavy(view *fsm.View, command *statepb.Command) bool {
	refs := command.GetKill().GetIds()
	switch kind := command.Kind.(type) {
	case *statepb.Command_Retry:
		if kind.Retry.Dependents {
			return true // Only the state machine finds out how many they are.
		}
		refs = []string{kind.Retry.Id}
	case *statepb.Command_Update:
		refs = []string{kind.Update.Id}
	case *statepb.Command_DeleteJobs:
		refs = kind.DeleteJobs.Ids
	}
	var tasks int64
	for _, ref := range refs {
		named, _ := view.FindJob(ref, command.Caller.GetUser())
		if named == nil {
			continue
		}
		for job := range view.WithSteps(named) {
			if job != named {
				tasks += tasksPerStep
			}
			for _, stage := range job.Status.Stages {
				if command.GetUpdate() == nil {
					tasks += stage.Started
				}
			}
		}
		if tasks > heavyTasks {
			return true
		}
	}
	return false
}

func (c *Claim) beginHeavyWork() *api.Error {
	if rest := time.Until(c.limiter.cooldownUntil[c.user]); rest > 0 {
		return tryAgain(fmt.Errorf("user %.128s has just changed jobs of a great many tasks, and the other users have their turn first", c.user), min(rest, time.Second))
	}
	c.heavySince, c.limiter.cooldownUntil[c.user] = time.Now(), busy
	return nil
}

func (c *Claim) endHeavyWork() {
	if c.heavySince.IsZero() {
		return
	}
	now := time.Now()
	maps.DeleteFunc(c.limiter.cooldownUntil, func(_ string, until time.Time) bool { return until.Before(now) })
	c.limiter.cooldownUntil[c.user] = now.Add(restFactor * now.Sub(c.heavySince))
}
