package attempts

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/dirtree"
	"example.com/jobtracker/internal/node/space"
)

// The methods in this file tell a disk that is short who holds what of it. They take the lock, and measure without it.

// processListWait is how long the supervisor may take to list its processes.
const processListWait = time.Second

// ShrinkCaches implements space.Occupant.
func (t *Table) ShrinkCaches(ctx context.Context, bytes int64) {
	t.Preparer.Cache.Shrink(bytes)
	t.Preparer.YARN.Sweep(bytes)
	t.Preparer.Cleaner.CatchUp(ctx)
}

// Claims implements space.Occupant.
func (t *Table) Claims(ctx context.Context, s *space.Survey) []space.Claim {
	claims := t.tempClaims(s) // first, so that attemptClaims does not count the same files
	claims = slices.Concat(claims, t.attemptClaims(ctx, s), t.outputClaims(s), t.unsentClaims(s), t.yarnClaims(s))
	for _, folder := range t.Preparer.Cleaner.Failed() {
		if s.Covers(folder.Path) {
			claims = append(claims, space.Claim{User: folder.User, Taken: folder.Taken, Cheap: true, GiveUp: func() { t.Preparer.Cleaner.Remove(folder.Path) }})
		}
	}
	if s.Covers(t.folders.Logs("")) {
		claims = append(claims, t.history.claims()...)
	}
	return claims
}

// tempClaims are for what assigned IDs have in /tmp. Only tasks run under those, so the node may remove it.
func (t *Table) tempClaims(s *space.Survey) (claims []space.Claim) {
	users := t.Preparer.Accounts.Assigned()
	for id, paths := range s.TempFiles(users) {
		taken := s.Folders(paths...)
		claims = append(claims, space.Claim{User: users[id], Taken: taken, GiveUp: func() {
			// They go at a later look, since an attempt that ran on without its files could pass for a success.
			if t.failForFilling(s.Describe(taken)+" in "+space.SharedTemp+" with its user's other tasks", func(a *attempt) bool { return a.record.RanAs.AssignedID == id }) {
				return
			}
			t.Log.Warn("removing a user's files, which fill the disk", "user", users[id], "folder", space.SharedTemp, "holds", s.Describe(taken))
			for _, path := range paths {
				if err := executor.As(&syscall.Credential{Uid: id, Gid: id}, func() error { return dirtree.Remove(path) }); err != nil {
					t.Log.Warn("cannot remove a file", "error", err)
				}
			}
		}})
	}
	return claims
}

func (t *Table) attemptClaims(ctx context.Context, s *space.Survey) (claims []space.Claim) {
	t.mu.Lock()
	supervisor, attempts := t.supervisor, slices.Collect(maps.Values(t.attempts))
	t.mu.Unlock()
	var processes map[string][]int
	if supervisor != nil && len(attempts) > 0 {
		ctx, cancel := context.WithTimeout(ctx, processListWait)
		defer cancel()
		processes = supervisor.Processes(ctx)
	}
	for _, a := range attempts {
		dirs := []string{t.folders.Work(a.id), t.folders.Temp(a.id)}
		t.mu.Lock()
		if !t.kept[a.jobID][a.id] { // or it is among outputClaims
			dirs = append(dirs, t.folders.Kept(a.id))
		}
		user, spec := a.record.User, a.order.Job.GetSpec()
		hasEnded, stoppable := a.phase == ended, a.stopGrace == nil && a.mayHaveProcesses()
		hasResults := hasEnded && a.mayOweOthers()
		t.mu.Unlock()
		if hasEnded {
			// Its folders would wait for the leader to take its report. Its logs soon count among its user's.
			claims = append(claims, space.Claim{User: user, Taken: s.Folders(dirs...), Cheap: !hasResults, GiveUp: func() { t.Preparer.Cleaner.Remove(dirs...) }},
				space.Claim{User: user, Taken: s.Folders(t.folders.Logs(a.id))})
			continue
		}
		// Until it has started, it also keeps its job's files in the cache.
		dirs = slices.Concat(dirs, []string{t.folders.Logs(a.id)}, t.Preparer.Cache.Places(spec.GetArray().GetLines().GetSha256()))
		for _, file := range spec.GetFiles() {
			dirs = append(dirs, t.Preparer.Cache.Places(file.Sha256)...)
		}
		c, where := space.Claim{User: user, Taken: s.Folders(dirs...)}, ""
		if pids := processes[a.id]; len(pids) > 0 {
			outside := s.Outside(ctx, a.asWriter(), pids, space.SearchTime/time.Duration(len(processes)))
			if outside.Mostly != "" && s.Of(outside.Taken) > s.Of(c.Taken) {
				where = ", mostly in " + outside.Mostly
			}
			c.Taken = c.Taken.Plus(outside.Taken)
		}
		if stoppable {
			c.GiveUp = func() { t.failForFilling(s.Describe(c.Taken)+where, func(other *attempt) bool { return other == a }) }
		}
		claims = append(claims, c)
	}
	return claims
}

func (a *attempt) asWriter() space.Writer {
	return space.Writer{ID: a.id, WorkingDir: a.workingDir, Began: a.accepted}
}

// outputClaims are for map output. A job whose user is not known any more stands for itself.
func (t *Table) outputClaims(s *space.Survey) (claims []space.Claim) {
	t.mu.Lock()
	dirs, users := map[string][]string{}, map[string]string{}
	for job, attempts := range t.kept {
		for id := range attempts {
			dirs[job] = append(dirs[job], t.folders.Kept(id))
			if r := t.history.get(id); r != nil {
				users[job] = r.user
			}
		}
	}
	t.mu.Unlock()
	for job := range dirs {
		taken := s.Folders(dirs[job]...)
		claims = append(claims, space.Claim{User: cmp.Or(users[job], job), Taken: taken, GiveUp: func() { t.evict(job, s.Describe(taken)) }})
	}
	return claims
}

func (t *Table) yarnClaims(s *space.Survey) (claims []space.Claim) {
	for _, folder := range t.Preparer.YARN.Folders() {
		taken := s.Folders(folder.Path)
		claims = append(claims, space.Claim{User: folder.User, Taken: taken, Cheap: len(folder.Jobs) == 0, GiveUp: func() {
			for _, job := range folder.Jobs {
				t.evict(job, s.Describe(taken))
			}
			t.Preparer.YARN.Drop(folder)
		}})
	}
	return claims
}

// failForFilling fails the attempts that match, for holding so much of a disk that ran short. It reports whether any did.
func (t *Table) failForFilling(held string, match func(*attempt) bool) (found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, a := range t.attempts {
		if match(a) && a.mayHaveProcesses() {
			t.Log.Warn("stopping an attempt that fills the disk", "attempt", a.id, "user", a.record.User, "holds", held)
			a.record.FilledDisk = fmt.Sprintf("it filled the disk of node %s: it held %s, and its user more than any other; "+
				"write less there, or choose a node with more room", t.Node.Name, held)
			t.save(a)
			t.stop(a.id, 0)
			found = true
		}
	}
	return found
}

// evict takes from a job all that it has on this node.
func (t *Table) evict(job, held string) {
	t.failForFilling(held, func(a *attempt) bool { return a.jobID == job })
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Log.Warn("dropping a job's files, which fill the disk", "job", job, "holds", held)
	t.release(job)
}
