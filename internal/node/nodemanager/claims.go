package nodemanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/dirtree"
)

// The functions in this file tell a disk that is short who holds what of it. They take the lock, and measure without it.

// processListWait is how long the supervisor may take to list its processes.
const processListWait = time.Second

// logOverhead is what an attempt's logs take beyond their bytes: a folder and a file, and the rest of a block of each.
var logOverhead = share.Amount{Items: 2, Bytes: 4 << 10}

// survey measures folders on the disk that is short, each file once.
type survey struct {
	*shortage
	meter  dirtree.Meter
	layout folders
	// claimed are the folders that are measured whole, which the search outside must leave out.
	claimed map[string]bool
}

func (m *manager) newSurvey(short *shortage) *survey {
	s := &survey{shortage: short, layout: m.folders, claimed: map[string]bool{}}
	for _, dir := range []string{m.folders.data, m.folders.tasks} {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			s.claimed[resolved] = true
		}
	}
	return s
}

func (s *survey) folders(dirs ...string) (taken share.Amount) {
	for _, dir := range dirs {
		if s.covers(filepath.Dir(dir)) {
			taken = taken.Plus(s.meter.Folder(dir))
		}
	}
	return taken
}

func (m *manager) foldersOf(id string) []string {
	return []string{m.folders.work(id), executor.TempDir(m.folders.work(id)), m.folders.kept(id)}
}

func (m *manager) claims(ctx context.Context, short *shortage) []claim {
	s := m.newSurvey(short)
	// The first of these adds to what is claimed.
	return slices.Concat(m.tempClaims(s), m.attemptClaims(ctx, s), m.outputClaims(s), m.yarnClaims(s), m.leftoverClaims(s))
}

func (m *manager) attemptClaims(ctx context.Context, s *survey) (claims []claim) {
	m.mu.Lock()
	supervisor, attempts := m.supervisor, slices.Collect(maps.Values(m.attempts))
	m.mu.Unlock()
	var processes map[string][]int
	if supervisor != nil && len(attempts) > 0 {
		ctx, cancel := context.WithTimeout(ctx, processListWait)
		defer cancel()
		processes = supervisor.Processes(ctx)
	}
	for _, a := range attempts {
		m.mu.Lock()
		live, dirs := a.stopGrace == nil && (a.phase == preparing || a.phase == running), m.foldersOf(a.id)
		if m.kept[a.jobID][a.id] {
			dirs = dirs[:2]
		}
		c, spec := claim{user: a.record.User, cheap: a.phase == ended}, a.job.GetSpec()
		m.mu.Unlock()
		if c.cheap { // its folders would wait for the leader to take its report
			c.taken, c.giveUp = s.folders(dirs...), func() {
				for _, dir := range dirs {
					m.janitor.remove(dir)
				}
			}
			// Its logs soon count among its user's.
			claims = append(claims, c, claim{user: c.user, taken: s.folders(m.folders.logs(a.id))})
			continue
		}
		// Until it has started, it also keeps its job's files in the cache.
		dirs = slices.Concat(dirs, []string{m.folders.logs(a.id)}, m.cache.Places(spec.GetArray().GetLines().GetSha256()))
		for _, file := range spec.GetFiles() {
			dirs = append(dirs, m.cache.Places(file.Sha256)...)
		}
		c.taken = s.folders(dirs...)
		where := ""
		if pids := processes[a.id]; len(pids) > 0 {
			outside := s.footprintOf(ctx, a, pids, searchTime/time.Duration(len(processes)))
			if _, place := outside.named(); place != "" && s.of(outside.held()) > s.of(c.taken) {
				where = ", mostly in " + place
			}
			c.taken = c.taken.Plus(outside.held())
		}
		if live {
			c.giveUp = func() { m.stopFillers(s.describe(c.taken)+where, func(other *attempt) bool { return other == a }) }
		}
		claims = append(claims, c)
	}
	return claims
}

// stopFillers fails the attempts that match, for holding so much of a disk that ran short. It reports whether any did.
func (m *manager) stopFillers(held string, match func(*attempt) bool) (found bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, a := range m.attempts {
		if match(a) && (a.phase == preparing || a.phase == running) {
			m.log.Warn("stopping an attempt that fills the disk", "attempt", a.id, "user", a.record.User, "holds", held)
			a.record.FilledDisk = fmt.Sprintf("it filled the disk of node %s: it held %s, and its user more than any other; "+
				"write less there, or choose a node with more room", m.cfg.Name, held)
			m.save(a)
			m.stop(a.id, 0)
			found = true
		}
	}
	return found
}

// evict takes from a job all that it has on this node.
func (m *manager) evict(job, held string) {
	m.stopFillers(held, func(a *attempt) bool { return a.jobID == job })
	m.mu.Lock()
	defer m.mu.Unlock()
	m.log.Warn("dropping a job's files, which fill the disk", "job", job, "holds", held)
	m.release(job)
}

// outputClaims are for map output. A job whose user is not known any more stands for itself.
func (m *manager) outputClaims(s *survey) (claims []claim) {
	m.mu.Lock()
	dirs, users := map[string][]string{}, map[string]string{}
	for job, attempts := range m.kept {
		for id := range attempts {
			if dirs[job] = append(dirs[job], m.folders.kept(id)); m.history.has(id) {
				users[job] = m.history.known[id].user
			}
		}
	}
	m.mu.Unlock()
	for job := range dirs {
		taken := s.folders(dirs[job]...)
		claims = append(claims, claim{user: cmp.Or(users[job], job), taken: taken, giveUp: func() { m.evict(job, s.describe(taken)) }})
	}
	return claims
}

func (m *manager) yarnClaims(s *survey) (claims []claim) {
	for _, folder := range m.yarn.Folders() {
		taken := s.folders(folder.Path)
		claims = append(claims, claim{user: folder.User, taken: taken, cheap: len(folder.Jobs) == 0, giveUp: func() {
			for _, job := range folder.Jobs {
				m.evict(job, s.describe(taken))
			}
			m.yarn.Drop(folder)
		}})
	}
	return claims
}

// leftoverClaims are for the folders and logs of ended attempts. Of a user's logs, the older half goes at a time.
func (m *manager) leftoverClaims(s *survey) (claims []claim) {
	for _, folder := range m.janitor.keptFailures() {
		if s.covers(folder.path) {
			claims = append(claims, claim{user: folder.user, taken: folder.taken, cheap: true, giveUp: func() {
				m.janitor.giveUp(func(other failedFolder) bool { return other == folder })
			}})
		}
	}
	if !s.covers(m.folders.logs("")) {
		return claims
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for user, attempts := range m.history.byUser {
		held, _ := m.history.ledger.Held(user)
		var older, newer share.Amount
		count := 0
		for _, r := range attempts {
			taken := logOverhead.Times(min(r.logBytes, 1)).Plus(share.Amount{Bytes: r.logBytes})
			if older.Bytes <= held.Bytes/2 {
				older, count = older.Plus(taken), count+1
			} else {
				newer = newer.Plus(taken)
			}
		}
		claims = append(claims, m.logClaim(user, older, count), m.logClaim(user, newer, len(attempts)-count))
	}
	return claims
}

func (m *manager) logClaim(user string, taken share.Amount, count int) claim {
	return claim{user: user, taken: taken, giveUp: func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		for range min(count, len(m.history.byUser[user])) {
			m.dropLogs(m.history.dropOldest(user))
		}
	}}
}

// shrinkCaches is as in space.
func (m *manager) shrinkCaches(ctx context.Context, bytes int64) {
	m.cache.Shrink(bytes)
	m.yarn.Sweep(bytes)
	m.janitor.catchUp(ctx)
}

// spaceChecked also makes the folder of all tasks again, if an operator has cleared it away.
func (m *manager) spaceChecked(problem error) {
	if m.health.set(spaceCheck, problem); errors.Is(problem, fs.ErrNotExist) && os.Mkdir(m.folders.work(""), 0o700) == nil {
		_ = m.openTaskFolders() // if it stays closed, tasks fail to start and the cluster takes the node out
	}
}
