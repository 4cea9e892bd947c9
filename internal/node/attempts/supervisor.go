package attempts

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
	"example.com/jobtracker/internal/node"
	"example.com/jobtracker/internal/node/health"
)

// The methods in this file receive the supervisor's events, and carry attempts over its death or a restart of the node manager.
// They take the lock themselves.

const (
	// attachTimeout covers killing what a dead supervisor left, and starting another.
	attachTimeout = 30 * time.Second
	// saveInterval is how far the state file may lag. The supervisor remembers an attempt until it has caught up.
	saveInterval = time.Second
)

func (t *Table) restore() {
	records := t.Store.loaded
	t.Store.loaded = nil
	oldestFirst := slices.SortedFunc(maps.Keys(records), func(a, b string) int { return cmp.Compare(records[a].RetiredAt, records[b].RetiredAt) })
	for _, id := range oldestFirst {
		r := records[id]
		if r.Retired {
			t.history.restore(id, r)
			continue
		}
		a := &attempt{id: id, jobID: node.JobOf(id), record: r, phase: running}
		if end := new(statepb.AttemptEnd); len(r.End) > 0 && proto.Unmarshal(r.End, end) == nil {
			a.phase, a.end = ended, end
		}
		t.attempts[id] = a
	}
}

// Attach connects to the supervisor, and brings the attempts into line with what it knows.
func (t *Table) Attach(ctx context.Context) (*executor.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, attachTimeout)
	defer cancel()
	client, err := executor.Attach(ctx, t.folders.Data, t.Enforcement)
	if err != nil {
		return nil, err
	}
	for _, found := range client.Attempts {
		t.addStoredLogs(found.ID, found.Exit)
	}
	for _, a := range t.adopt(client) {
		exit := executor.LostExit()
		t.addStoredLogs(a.id, &exit)
		output, _ := os.ReadDir(t.folders.Kept(a.id))
		t.mu.Lock()
		if a.record.KeepsOutput && len(output) > 0 {
			t.keepOutput(a.id) // it may have won since the state file's last write
		}
		t.exited(a, exit)
		t.mu.Unlock()
	}
	return client, nil
}

// adopt returns the attempts that ought to be running and that the supervisor does not know.
func (t *Table) adopt(client *executor.Client) (lost []*attempt) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.supervisor, t.enforcement = client, client.Enforcement
	known := map[string]bool{}
	for _, found := range client.Attempts {
		known[found.ID] = true
		a := t.attempts[found.ID]
		if a == nil && t.history.get(found.ID) != nil {
			t.forgettable = append(t.forgettable, found.ID)
			continue
		} else if a == nil {
			a = &attempt{id: found.ID, jobID: node.JobOf(found.ID), phase: running}
			_ = json.Unmarshal(found.Note, &a.record) // with no note it is still adopted, and takes no room
			t.attempts[a.id] = a
			t.save(a)
			t.followLogs(a.id, a.record)
		}
		switch {
		case a.phase != running:
		case found.Exit != nil:
			t.exited(a, *found.Exit)
		case a.stopGrace != nil:
			client.Stop(a.id, *a.stopGrace)
		default:
			t.resumePipe(a)
		}
	}
	for id, a := range t.attempts {
		if a.phase == running && !known[id] {
			a.phase, lost = exited, append(lost, a)
		}
	}
	return lost
}

// FollowSupervisor takes the supervisor's events until ctx ends, and replaces it whenever it dies.
func (t *Table) FollowSupervisor(ctx context.Context, client *executor.Client) {
	for client != nil {
		err := t.takeEvents(ctx, client)
		t.mu.Lock()
		t.supervisor = nil
		t.mu.Unlock()
		client.Close()
		if ctx.Err() != nil {
			if t.Stats().Running == 0 {
				client.AwaitExit(2 * time.Second) // so that an idle node leaves no process behind
			}
			return
		}
		t.Log.Warn("lost the supervisor; attempts that it ran are killed", "error", err)
		client, err = t.Attach(ctx)
		for err != nil && ctx.Err() == nil {
			t.Health.Set(health.Supervisor, err)
			loop.Sleep(ctx, time.Second)
			client, err = t.Attach(ctx)
		}
		t.Health.Set(health.Supervisor, nil)
	}
}

func (t *Table) takeEvents(ctx context.Context, client *executor.Client) error {
	defer context.AfterFunc(ctx, client.Close)()
	defer loop.Start(ctx, func(ctx context.Context) { client.Watch(ctx, func(err error) { t.Health.Set(health.Supervisor, err) }) })()
	for {
		event, err := client.Next()
		if err != nil {
			return err
		}
		t.takeEvent(event)
	}
}

// TidyFolders accounts for what an earlier incarnation left in the data folder. Call it once, before any attempt starts.
func (t *Table) TidyFolders() error {
	makeErr := t.folders.Make()
	work, workErr := os.ReadDir(t.folders.Work(""))
	kept, keptErr := os.ReadDir(t.folders.Kept(""))
	logs, logsErr := os.ReadDir(t.folders.Logs(""))
	if err := cmp.Or(makeErr, workErr, keptErr, logsErr); err != nil {
		return fmt.Errorf("cannot use the data folder: %w", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	owing := t.history.owing()
	for _, entry := range work {
		if id, _, _ := strings.Cut(entry.Name(), "."); t.attempts[id] == nil && owing[id].Results == nil {
			t.Preparer.Cleaner.Remove(t.folders.Work(entry.Name()))
		}
	}
	for _, entry := range kept {
		id := entry.Name()
		if node.JobOf(id) == "" {
			t.Preparer.Cleaner.Remove(t.folders.Kept(id))
		} else if a := t.attempts[id]; a == nil || a.phase == ended {
			t.keepOutput(id)
		}
	}
	for _, entry := range logs {
		if id := entry.Name(); t.attempts[id] == nil && t.history.get(id) == nil {
			t.history.add(id, record{LogBytes: max(dirtree.Bytes(t.folders.Logs(id)), 1), Logs: logEnds{Unknown: true}})
		}
	}
	t.history.trim()
	return nil
}

// KeepSaving writes the state file behind, and once more when ctx has ended.
func (t *Table) KeepSaving(ctx context.Context) {
	for ctx.Err() == nil {
		loop.Sleep(ctx, saveInterval)
		t.history.trim()
		t.mu.Lock()
		saving := len(t.forgettable) // those that come later may miss this write
		t.mu.Unlock()
		err := t.Store.flush(ctx.Err() != nil)
		t.Health.Set(health.StateFile, t.Preparer.Space.UnlessFull(err))
		if err != nil || saving == 0 {
			continue
		}
		t.mu.Lock()
		if t.supervisor != nil {
			t.supervisor.Forget(t.forgettable[:saving])
		}
		t.forgettable = t.forgettable[saving:]
		t.mu.Unlock()
	}
}
