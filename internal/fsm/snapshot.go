package fsm

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/statepb"
)

// A snapshot is the magic, a big-endian uint32 format version, each statepb.Record after
// its length as a varint, a zero, and the SHA-256 of all that.
const (
	snapshotMagic  = "jobtracker state"
	maxRecordBytes = 64 << 20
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

func each[K, V any](t table[K, V], visit func(V) bool) bool {
	for _, value := range t.all() {
		if !visit(value) {
			return false
		}
	}
	return true
}

// WriteTo writes the view as a snapshot.
func (v *View) WriteTo(w io.Writer) (int64, error) {
	written, _, err := writeSnapshot(w, v.records())
	return written, err
}

// Hash returns the checksum of the view's snapshot. Replicas of one build have equal hashes at equal indexes.
func (v *View) Hash() ([]byte, error) {
	_, sum, err := writeSnapshot(io.Discard, v.records())
	return sum, err
}

func writeSnapshot(w io.Writer, records iter.Seq[*statepb.Record]) (written int64, sum []byte, err error) {
	hash := sha256.New()
	buffer := []byte(snapshotMagic)
	flush := func() error {
		n, err := w.Write(buffer)
		hash.Write(buffer)
		written, buffer = written+int64(n), buffer[:0]
		return err
	}
	var encoded []byte
	for record := range records {
		if meta := record.GetMeta(); meta != nil { // It comes first.
			buffer = binary.BigEndian.AppendUint32(buffer, meta.ClusterVersion)
		}
		if encoded, err = (proto.MarshalOptions{Deterministic: true}).MarshalAppend(encoded[:0], record); err != nil {
			return written, nil, err
		}
		buffer = append(binary.AppendUvarint(buffer, uint64(len(encoded))), encoded...)
		if len(buffer) > 64<<10 {
			if err := flush(); err != nil {
				return written, nil, err
			}
		}
	}
	buffer = append(buffer, 0)
	if err := flush(); err != nil {
		return written, nil, err
	}
	sum = hash.Sum(nil)
	n, err := w.Write(sum)
	return written + int64(n), sum, err
}

// Restore replaces the state with a snapshot's. If that fails, the old state stays whole.
func (m *Machine) Restore(r io.Reader) error {
	view, err := readSnapshot(bufio.NewReaderSize(r, 64<<10))
	if err != nil {
		return fmt.Errorf("snapshot: %w", err)
	}
	m.publish(view, Changes{All: true})
	return nil
}

func readSnapshot(r *bufio.Reader) (*View, error) {
	damaged := func(err error) error { return fmt.Errorf("%w: %w", errDamaged, err) }
	buffer := make([]byte, len(snapshotMagic)+4)
	if _, err := io.ReadFull(r, buffer); err != nil || !bytes.HasPrefix(buffer, []byte(snapshotMagic)) {
		return nil, damaged(errors.New("it does not begin as a jobtracker snapshot"))
	}
	if version := binary.BigEndian.Uint32(buffer[len(snapshotMagic):]); version > FormatVersion {
		return nil, tooNew(version)
	}
	hash := sha256.New()
	hash.Write(buffer)
	view := newView()
	for {
		size, err := binary.ReadUvarint(r)
		if err != nil || size > maxRecordBytes {
			return nil, damaged(errors.New("it is cut short, or a record's length is wrong"))
		}
		buffer = binary.AppendUvarint(buffer[:0], size)
		if hash.Write(buffer); size == 0 {
			break
		}
		buffer = append(buffer[:0], make([]byte, size)...)
		record := &statepb.Record{}
		if _, err := io.ReadFull(r, buffer); err != nil {
			return nil, damaged(err)
		}
		hash.Write(buffer)
		if err := proto.Unmarshal(buffer, record); err != nil {
			return nil, damaged(err)
		}
		if err := view.load(record); err != nil {
			return nil, damaged(err)
		}
	}
	if sum, err := io.ReadAll(io.LimitReader(r, sha256.Size+1)); err != nil || !bytes.Equal(sum, hash.Sum(nil)) {
		return nil, damaged(errors.New("its checksum is wrong"))
	}
	if view.meta.ClusterVersion > FormatVersion {
		return nil, tooNew(view.meta.ClusterVersion)
	}
	return view, nil
}

// load adds one record. The checksum comes last, so a record may hold anything.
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
	v.interner.status(job)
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
