package quota

import (
	"fmt"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/units"
)

// Overgrown returns the users whom the records of their tasks have taken past their share, each with a sentence that says so.
// Admission cannot see that coming: ten million tasks that fail begin as a spec of a few bytes.
func (k *Limiter) Overgrown() map[string]string {
	pools, _ := k.Limits()
	view, pool := k.machine.View(), pools[fsm.Jobs]
	users := map[string]string{}
	for user := range view.Consumers() {
		own, total := view.Consumed(user, fsm.Jobs)
		tasks, _ := view.Consumed(user, fsm.Tasks)
		history, _ := view.Consumed(user, fsm.History)
		// A user whose share is full of waiting jobs, or of the history that is theirs to keep, must still be able to run them.
		grown := tasks.Bytes - min(history.Bytes, k.settings.GetRetainBytes())
		if most := pool.Of(own, total).Bytes; own.Bytes > most && grown > pool.Limit.Bytes/8 {
			users[user] = fmt.Sprintf("the records of the jobs and tasks of user %s take %s, and their share is %s", user, units.Bytes(own.Bytes), units.Bytes(most))
		}
	}
	return users
}
