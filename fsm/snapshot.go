package fsm

import (
	"errors"
	"fmt"
	"io"
	"iter"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/snapshotfile"
	"example.com/jobtracker/internal/model/statepb"
)

// Snapshot returns the present state, to be written out while entries go on being applied.
func (m *Machine) Snapshot() io.WriterTo { return m.View() }

// records yields the whole state, each record after those that it refers to. The order is part of the format, since replicas compare hashes.
func (v *View) records() iter.Seq[*statepb.Record] {
	return func(yield func(*statepb.Record) bool) {
		more := true
		// The tables are walked to their ends even when the reader has stopped, which only a failed write does.
		put := func(record *statepb.Record) { more = more && yield(record) }

		put(&statepb.Record{Kind: &statepb.Record_Meta{Meta: v.meta}})
		put(&statepb.Record{Kind: &statepb.Record_Queues{Queues: v.queues.Config}})
		for node := range v.nodes.values() {
			put(&statepb.Record{Kind: &statepb.Record_Node{Node: node.Node}})
		}
		for token := range v.tokens.values() {
			put(&statepb.Record{Kind: &statepb.Record_Token{Token: token}})
		}
		for key := range v.nodeKeys.values() {
			put(&statepb.Record{Kind: &statepb.Record_NodeKey{NodeKey: key}})
		}
		for account := range v.uids.values() {
			put(&statepb.Record{Kind: &statepb.Record_Account{Account: account}})
		}
		for streak := range v.streaks.values() {
			put(&statepb.Record{Kind: &statepb.Record_Streak{Streak: streak}})
		}
		for tally := range v.tallies.values() {
			put(&statepb.Record{Kind: &statepb.Record_Tally{Tally: tally}})
		}
		for file := range v.files.values() {
			put(&statepb.Record{Kind: &statepb.Record_File{File: file}})
		}
		for schedule := range v.schedules.values() {
			put(&statepb.Record{Kind: &statepb.Record_Schedule{Schedule: schedule.ScheduleRecord}})
		}
		for slots := range v.slots.values() {
			put(&statepb.Record{Kind: &statepb.Record_Slots{Slots: slots}})
		}
		for job := range v.jobs.values() {
			put(&statepb.Record{Kind: &statepb.Record_Job{Job: v.forSnapshot(job)}})
		}
		for task := range v.tasks.values() {
			put(&statepb.Record{Kind: &statepb.Record_Task{Task: task}})
		}
		for key := range v.keys.values() {
			put(&statepb.Record{Kind: &statepb.Record_Key{Key: key}})
		}
		for request := range v.requests.values() {
			put(&statepb.Record{Kind: &statepb.Record_Request{Request: request}})
		}
		for id := range v.reservedIDs.values() {
			put(&statepb.Record{Kind: &statepb.Record_Reservation{Reservation: id}})
		}
		for _, event := range v.events {
			put(&statepb.Record{Kind: &statepb.Record_Event{Event: event}})
		}
		for delivery := range v.outbox.values() {
			put(&statepb.Record{Kind: &statepb.Record_Delivery{Delivery: delivery}})
		}
		for segment := range v.segments.values() {
			put(&statepb.Record{Kind: &statepb.Record_Segment{Segment: segment}})
		}
		for row := range v.rows.values() {
			put(&statepb.Record{Kind: &statepb.Record_Row{Row: row}})
		}
		if v.calendar != nil {
			put(&statepb.Record{Kind: &statepb.Record_UsageCalendar{UsageCalendar: v.calendar}})
		}
		for period := range v.usagePeriods.values() {
			put(&statepb.Record{Kind: &statepb.Record_UsagePeriod{UsagePeriod: period.UsagePeriod}})
		}
		for sheet := range v.usageSheets.values() {
			put(&statepb.Record{Kind: &statepb.Record_UsageSheet{UsageSheet: sheet}})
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
	if err := view.checkSteps(); err != nil {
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
	case *statepb.Record_Schedule:
		return v.loadSchedule(r.Schedule)
	case *statepb.Record_Slots:
		if v.schedules.get(r.Slots.Schedule) == nil {
			return fmt.Errorf("some slots belong to schedule %d, which is missing", r.Slots.Schedule)
		}
		v.putSlots(r.Slots)
	case *statepb.Record_Job:
		return v.loadJob(r.Job)
	case *statepb.Record_Task:
		return v.loadTask(r.Task)
	case *statepb.Record_Key:
		v.putKey(r.Key)
	case *statepb.Record_Request:
		v.putRequest(r.Request)
	case *statepb.Record_Reservation:
		v.putReservedID(r.Reservation)
	case *statepb.Record_Event:
		v.appendEvent(r.Event)
	case *statepb.Record_Delivery:
		v.putDelivery(r.Delivery)
	case *statepb.Record_Segment:
		if len(r.Segment.Jobs) != len(r.Segment.JobBytes) {
			return errors.New("it holds a segment whose jobs and sizes do not match")
		}
		v.insertSegment(r.Segment)
	case *statepb.Record_Row:
		if v.jobs.get(r.Row.Job) == nil || r.Row.Attempt.GetEnd() == nil {
			return fmt.Errorf("a row has no end, or belongs to job %d, which is missing", r.Row.Job)
		}
		v.putRow(r.Row)
	case *statepb.Record_UsageCalendar:
		return v.loadUsageCalendar(r.UsageCalendar)
	case *statepb.Record_UsagePeriod:
		v.putUsagePeriod(r.UsagePeriod)
	case *statepb.Record_UsageSheet:
		return v.loadUsageSheet(r.UsageSheet)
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
		!status.State.Ended() && !IsWorkflow(job) && v.queues.byName[status.Queue] == nil {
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
