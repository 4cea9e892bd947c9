package fsm

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/snapshotfile"
	"example.com/jobtracker/internal/statepb"
)

// Snapshot returns the present state, to be written out while entries go on being applied.
func (m *Machine) Snapshot() io.WriterTo { return m.View() }

// records yields the whole state, each record after those that it refers to.
func (v *View) records() iter.Seq[*statepb.Record] {
	return func(yield func(*statepb.Record) bool) {
		record := &statepb.Record{Kind: &statepb.Record_Meta{Meta: v.meta}}
		_ = yield(record) && yield(&statepb.Record{Kind: &statepb.Record_Queues{Queues: v.queues.Config}}) &&
			each(v.nodes, func(n *Node) bool { record.Kind = &statepb.Record_Node{Node: n.Node}; return yield(record) }) &&
			each(v.tokens, func(t *statepb.Token) bool { record.Kind = &statepb.Record_Token{Token: t}; return yield(record) }) &&
			each(v.nodeKeys, func(k *statepb.NodeKey) bool { record.Kind = &statepb.Record_NodeKey{NodeKey: k}; return yield(record) }) &&
			each(v.files, func(f *statepb.File) bool { record.Kind = &statepb.Record_File{File: f}; return yield(record) }) &&
			each(v.jobs, func(j *statepb.Job) bool { record.Kind = &statepb.Record_Job{Job: j}; return yield(record) }) &&
			each(v.tasks, func(t *statepb.Task) bool { record.Kind = &statepb.Record_Task{Task: t}; return yield(record) }) &&
			each(v.keys, func(k *statepb.Key) bool { record.Kind = &statepb.Record_Key{Key: k}; return yield(record) }) &&
			each(v.requests, func(r *statepb.Request) bool { record.Kind = &statepb.Record_Request{Request: r}; return yield(record) }) &&
			each(v.reservations, func(r *statepb.Reservation) bool {
				record.Kind = &statepb.Record_Reservation{Reservation: r}
				return yield(record)
			}) &&
			!slices.ContainsFunc(v.events, func(e *statepb.Event) bool { record.Kind = &statepb.Record_Event{Event: e}; return !yield(record) }) &&
			each(v.outbox, func(d *statepb.Delivery) bool {
				record.Kind = &statepb.Record_Delivery{Delivery: d}
				return yield(record)
			})
	}
}

func each[K comparable, V any](t table[K, V], visit func(V) bool) bool {
	for _, value := range t.all() {
		if !visit(value) {
			return false
		}
	}
	return true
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
		v.events = append(v.events, r.Event)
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
	v.tasks.put(KeyOf(task), task)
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
