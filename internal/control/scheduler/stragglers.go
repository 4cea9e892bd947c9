package scheduler

import (
	"example.com/jobtracker/fsm"
)

// minStragglerAge spares short tasks, for which a second attempt would cost more than it saves.
const minStragglerAge = 5_000

// Stragglers returns the running tasks that a fresh attempt would likely beat: their stage has nothing else to
// place, and at their own pace they have longer to go than one and a half times its usual task takes in all.
// Progress returns an attempt's fraction done, or 0 if it is not known.
func Stragglers(view *fsm.View, now int64, progress func(fsm.AttemptKey) float64) (tasks []fsm.TaskKey) {
	for key := range view.Live() {
		job := view.Job(key.Job)
		stage := job.Status.Stages[key.Stage]
		if !job.Profile.Plan[key.Stage].Speculative || stage.Wins == 0 || stage.Started < stage.Tasks || stage.Ready > 0 ||
			key.Stage > 0 && !fsm.Complete(job.Status.Stages[key.Stage-1]) || !view.MaySpeculate(key.TaskKey, "") {
			continue
		}
		age, usual := float64(now-view.Attempt(key).PlacedAt), float64(stage.WinMillis)/float64(stage.Wins)
		// Progress counts the input that a command was handed, so one that has hung may well show as done.
		done := min(max(progress(key), 0.01), 0.75)
		if age > minStragglerAge && age > 1.5*usual && age*(1-done)/done > 1.5*usual {
			tasks = append(tasks, key.TaskKey)
		}
	}
	return tasks
}
