package nodemanager

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/dirtree"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

const (
	// attachTimeout covers killing what a dead supervisor left, and starting another.
	attachTimeout = 30 * time.Second
	// saveInterval is how far the state file may lag. The supervisor remembers an attempt until it has caught up.
	saveInterval = time.Second
)

// restore takes up the attempts in the state file.
func (m *manager) restore(records map[string]record) {
	oldestFirst := slices.SortedFunc(maps.Keys(records), func(a, b string) int { return cmp.Compare(records[a].RetiredAt, records[b].RetiredAt) })
	for _, id := range oldestFirst {
		r := records[id]
		if r.Retired {
			m.history.add(id, r)
			continue
		}
		a := &attempt{id: id, jobID: jobOf(id), record: r, phase: running}
		if end := new(statepb.AttemptEnd); len(r.End) > 0 && proto.Unmarshal(r.End, end) == nil {
			a.phase, a.end = ended, end
		}
		m.attempts[id] = a
	}
}

// attach connects to the supervisor, and brings the attempts into line with what it knows.
func (m *manager) attach(ctx context.Context) (*executor.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, attachTimeout)
	defer cancel()
	client, err := executor.Attach(ctx, m.folders.data, m.cfg.Enforcement)
	if err != nil {
		return nil, err
	}
	for _, found := range client.Attempts {
		if found.Exit != nil {
			*found.Exit = m.withStoredLogs(found.ID, *found.Exit)
		}
	}
	for _, a := range m.adopt(client) {
		exit := m.withStoredLogs(a.id, executor.LostExit())
		output, _ := os.ReadDir(m.folders.kept(a.id))
		m.mu.Lock()
		if a.record.KeepsOutput && len(output) > 0 {
			m.keep(a.id) // it may have won since the state file's last write
		}
		m.exited(a, exit)
		m.mu.Unlock()
	}
	return client, nil
}

// adopt returns the attempts that ought to be running and that the supervisor does not know.
func (m *manager) adopt(client *executor.Client) (lost []*attempt) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.supervisor, m.enforcement = client, client.Enforcement
	known := map[string]bool{}
	for _, found := range client.Attempts {
		known[found.ID] = true
		a := m.attempts[found.ID]
		if a == nil && m.history.has(found.ID) {
			m.forgettable = append(m.forgettable, found.ID)
			continue
		} else if a == nil {
			a = &attempt{id: found.ID, jobID: jobOf(found.ID), phase: running}
			_ = json.Unmarshal(found.Note, &a.record) // with no note it is still adopted, and holds nothing
			m.attempts[a.id] = a
			m.save(a)
		}
		switch {
		case a.phase != running:
		case found.Exit != nil:
			m.exited(a, *found.Exit)
		case a.stopGrace != nil:
			client.Stop(a.id, *a.stopGrace)
		}
	}
	for id, a := range m.attempts {
		if a.phase == running && !known[id] {
			a.phase, lost = exited, append(lost, a)
		}
	}
	return lost
}

// followSupervisor takes the supervisor's events until ctx ends, and replaces it whenever it dies.
func (m *manager) followSupervisor(ctx context.Context, client *executor.Client) {
	for client != nil {
		err := m.takeEvents(ctx, client)
		m.mu.Lock()
		m.supervisor = nil
		idle := !slices.ContainsFunc(slices.Collect(maps.Values(m.attempts)), func(a *attempt) bool { return a.phase == running })
		m.mu.Unlock()
		client.Close()
		if ctx.Err() != nil {
			if idle {
				patience, cancel := context.WithTimeout(context.Background(), 2*time.Second)
				client.AwaitExit(patience)
				cancel()
			}
			return
		}
		m.log.Warn("lost the supervisor; attempts that it ran are killed", "error", err)
		for client, err = m.attach(ctx); err != nil && ctx.Err() == nil; client, err = m.attach(ctx) {
			m.health.set(supervisorCheck, err)
			loop.Sleep(ctx, time.Second)
		}
		m.health.set(supervisorCheck, nil)
	}
}

func (m *manager) takeEvents(ctx context.Context, client *executor.Client) error {
	defer context.AfterFunc(ctx, client.Close)()
	defer start(func(ctx context.Context) { client.Watch(ctx, func(err error) { m.health.set(supervisorCheck, err) }) })()
	for {
		event, err := client.Next()
		if err != nil {
			return err
		} else if event.Exit != nil {
			*event.Exit = m.withStoredLogs(event.ID, *event.Exit)
		}
		m.mu.Lock()
		if a := m.attempts[event.ID]; a != nil && event.Stuck != "" {
			if a.progress.GetStatus() != event.Stuck {
				m.log.Warn("an attempt cannot end", "attempt", a.id, "reason", event.Stuck)
			}
			a.progress = &wirepb.Progress{AttemptId: a.id, Status: event.Stuck}
		} else if a != nil && event.Exit == nil {
			a.wakeReaders()
		} else if a != nil && a.phase == running {
			m.exited(a, *event.Exit)
		}
		m.mu.Unlock()
	}
}

// tidyFolders accounts for what an earlier run left in the data folder. Call it once, before any attempt starts.
func (m *manager) tidyFolders() error {
	os.RemoveAll(m.folders.spare(""))
	var names [4][]os.DirEntry
	for i, dir := range []string{m.folders.work(""), m.folders.kept(""), m.folders.logs(""), m.folders.spare("")} {
		err := os.MkdirAll(dir, 0o700)
		if err == nil {
			names[i], err = os.ReadDir(dir)
		}
		if err != nil {
			return fmt.Errorf("cannot use the data folder: %w", err)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, entry := range names[0] {
		if id, _, _ := strings.Cut(entry.Name(), "."); m.attempts[id] == nil {
			m.janitor.remove(m.folders.work(entry.Name()))
		}
	}
	for _, entry := range names[1] {
		id := entry.Name()
		if a := m.attempts[id]; jobOf(id) == "" {
			m.janitor.remove(m.folders.kept(id))
		} else if a == nil || a.phase == ended {
			m.keep(id)
		}
	}
	for _, entry := range names[2] {
		if id := entry.Name(); m.attempts[id] == nil && !m.history.has(id) {
			size := max(dirtree.Bytes(m.folders.logs(id)), 1)
			m.unsaved[id] = &record{Retired: true, RetiredAt: m.uptime(), LogBytes: size, Logs: logEnds{Unknown: true}}
			m.history.add(id, *m.unsaved[id])
		}
	}
	m.trimHistory()
	return nil
}

// keepSaving writes the state file behind, and once more when ctx has ended.
func (m *manager) keepSaving(ctx context.Context) {
	lastSave := time.Now()
	for ctx.Err() == nil {
		loop.Sleep(ctx, saveInterval)
		m.mu.Lock()
		m.trimHistory()
		changes, forgettable := m.unsaved, m.forgettable
		m.unsaved, m.forgettable = map[string]*record{}, nil
		m.mu.Unlock()
		var err error
		// With no change it is written now and then for its uptime.
		if len(changes) > 0 || ctx.Err() != nil || time.Since(lastSave) > 10*time.Minute {
			if err = m.store.write(changes, m.uptime()); err == nil {
				lastSave = time.Now()
			} else {
				err = fmt.Errorf("cannot write %s: %w", m.store.db.Path(), err)
			}
		}
		m.health.set(stateCheck, m.space.excuse(err))

		m.mu.Lock()
		if err != nil {
			maps.Copy(changes, m.unsaved)
			m.unsaved, m.forgettable = changes, append(m.forgettable, forgettable...)
		} else if m.supervisor != nil && len(forgettable) > 0 {
			m.supervisor.Forget(forgettable)
		}
		m.mu.Unlock()
	}
}
