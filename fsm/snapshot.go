package fsm

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/snapshotfile"
	"example.com/jobtracker/internal/model/statepb"
)

// Snapshot returns the present state, to be written out while entries go on being applied.
func (m *Machine) Snapshot() io.WriterTo { return m.View() }

// records yields the whole state, each record after those that it refers to.
func (v *View) records() iter.Seq[*statepb.Record] {
	type record = statepb.Record
	parts := []iter.Seq[*record]{
		slices.Values([]*record{{Kind: &statepb.Record_Meta{Meta: v.meta}}, {Kind: &statepb.Record_Queues{Queues: v.queues.Config}}}),
		wrapped(v.nodes.values(), func(r *record, n *Node) { r.Kind = &statepb.Record_Node{Node: n.Node} }),
		wrapped(v.tokens.values(), func(r *record, t *statepb.Token) { r.Kind = &statepb.Record_Token{Token: t} }),
		wrapped(v.nodeKeys.values(), func(r *record, k *statepb.NodeKey) { r.Kind = &statepb.Record_NodeKey{NodeKey: k} }),
		wrapped(v.uids.values(), func(r *record, a *statepb.Account) { r.Kind = &statepb.Record_Account{Account: a} }),
		wrapped(v.streaks.values(), func(r *record, s *statepb.Streak) { r.Kind = &statepb.Record_Streak{Streak: s} }),
		wrapped(v.tallies.values(), func(r *record, t *statepb.Tally) { r.Kind = &statepb.Record_Tally{Tally: t} }),
		wrapped(v.files.values(), func(r *record, f *statepb.File) { r.Kind = &statepb.Record_File{File: f} }),
		wrapped(v.jobs.values(), func(r *record, j *statepb.Job) { r.Kind = &statepb.Record_Job{Job: v.stored(j)} }),
		wrapped(v.tasks.values(), func(r *record, t *statepb.Task) { r.Kind = &statepb.Record_Task{Task: t} }),
		wrapped(v.keys.values(), func(r *record, k *statepb.Key) { r.Kind = &statepb.Record_Key{Key: k} }),
		wrapped(v.requests.values(), func(r *record, q *statepb.Request) { r.Kind = &statepb.Record_Request{Request: q} }),
		wrapped(v.reservations.values(), func(r *record, s *statepb.Reservation) { r.Kind = &statepb.Record_Reservation{Reservation: s} }),
		wrapped(slices.Values(v.events), func(r *record, e *statepb.Event) { r.Kind = &statepb.Record_Event{Event: e} }),
		wrapped(v.outbox.values(), func(r *record, d *statepb.Delivery) { r.Kind = &statepb.Record_Delivery{Delivery: d} }),
	}
	return func(yield func(*record) bool) {
		for _, part := range parts {
			for r := range part {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// wrapped yields one record again and again, filled with each value in turn.
func wrapped[V any](values iter.Seq[V], fill func(*statepb.Record, V)) iter.Seq[*statepb.Record] {
	return func(yield func(*statepb.Record) bool) {
		record := &statepb.Record{}
		for value := range values {
			if fill(record, value); !yield(record) {
				return
			}
		}
	}
}

// WriteTo writes the view as a snapshot.
func (v *View) WriteTo(w io.Writer) (int64, error) {
	written, _, err := snapshotfile.Write(w, v.meta.ClusterVersion, v.records())
	return written, err
}

// Hash returns the checksum of the view's snapshot. Replicas of one build have equal hashes at equal indexes.
func (v *View) Hash() ([]byte, error) {
	_, sum, err := snapshotfile.Write(io.Discard, v.meta.ClusterVersion, v.records())
	return sum, err
}

// Restore replaces the state with a snapshot's. If that fails, the old state stays whole.
func (m *Machine) Restore(r io.Reader) error {
	view, err := readSnapshot(r)
	if err != nil {
		return fmt.Errorf("snapshot: %w", err)
	}
	m.publish(view, Changes{All: true})
	return nil
}

func readSnapshot(r io.Reader) (*View, error) {
	damaged := func(err error) error { return fmt.Errorf("%w: %w", errDamaged, err) }
	file, err := snapshotfile.Open(r)
	if err != nil {
		return nil, damaged(err)
	} else if file.Version > FormatVersion {
		return nil, tooNew(file.Version)
	}
	view := newView()
	if err := file.Each(view.load); err != nil {
		return nil, damaged(err)
	}
	if view.meta.ClusterVersion > FormatVersion {
		return nil, tooNew(view.meta.ClusterVersion)
	}
	return view, nil
}

// load adds one record, which may hold anything.
func (v *View) load(record *statepb.Record) (err error) {
	switch r := record.Kind.(type) {
	case *statepb.Record_Meta:
		v.meta = r.Meta
	case *statepb.Record_Queues:
		v.queues, err = compileQueues(r.Queues)
	case *statepb.Record_Node:
		if err = checkNodeInfo(r.Node.Info); err == nil {
			v.putNode(r.Node)
		}
	case *statepb.Record_File:
		v.insertFile(r.File)
	case *statepb.Record_Token:
		if r.Token.Info == nil {
			return errors.New("it holds a token with no description")
		}
		v.tokens.put(r.Token.Info.Id, r.Token)
	case *statepb.Record_NodeKey:
		v.nodeKeys.put(r.NodeKey.NodeId, r.NodeKey)
	case *statepb.Record_Account:
		v.putAccount(r.Account)
	case *statepb.Record_Streak:
		v.putStreak(r.Streak)
	case *statepb.Record_Tally:
		v.putTally(r.Tally)
	case *statepb.Record_Job:
		return v.loadJob(r.Job)
	case *statepb.Record_Task:
		return v.loadTask(r.Task)
	case *statepb.Record_Key:
		v.putKey(r.Key)
	case *statepb.Record_Request:
		v.putRequest(r.Request)
	case *statepb.Record_Reservation:
		v.putReservation(r.Reservation)
	case *statepb.Record_Event:
		v.appendEvent(r.Event)
	case *statepb.Record_Delivery:
		v.putDelivery(r.Delivery)
	default:
		return errors.New("it holds a record of an unknown kind")
	}
	return err
}

func (v *View) loadJob(job *statepb.Job) error {
	if err := checkPlan(job.Profile.GetSpec(), job.Profile.GetPlan()); err != nil {
		return errors.New(err.Message)
	}
	status := job.Status
	if len(status.GetStages()) != len(job.Profile.Plan) || status.State < api.Job_RUNNING || status.State > api.Job_KILLED ||
		!status.State.Ended() && v.queues.byName[status.Queue] == nil {
		return fmt.Errorf("the status of %s does not fit it", JobID(job))
	}
	v.interner.plan(&job.Profile.Plan)
	v.insertJob(job)
	return nil
}

func (v *View) loadTask(task *statepb.Task) error {
	job := v.jobs.get(task.Job)
	if job == nil || task.Stage < 0 || int(task.Stage) >= len(job.Status.Stages) {
		return fmt.Errorf("a task belongs to job %d or its stage %d, which is missing", task.Job, task.Stage)
	}
	v.storeTask(job, KeyOf(task), task)
	v.indexTask(task, +1)
	for _, attempt := range task.Attempts {
		if attempt.End != nil {
			continue
		}
		for _, gpu := range attempt.Gpus {
			if gpu < 0 {
				return fmt.Errorf("an attempt of %s has GPU %d", JobID(job), gpu)
			}
		}
		if v.nodes.get(attempt.NodeId) == nil {
			return fmt.Errorf("an attempt of %s runs on a node that is missing", JobID(job))
		}
		v.indexLive(job, task, attempt, +1)
	}
	return nil
}
