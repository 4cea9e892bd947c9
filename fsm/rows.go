package fsm

import (
	"cmp"
	"iter"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/resultfile"
	"example.com/jobtracker/internal/model/statepb"
)

// Every attempt that ends makes a row, which outlasts the details that the state keeps of a task. Rows wait
// here until the leader has put them in the store, so that none is lost to a failover.

// RowKey returns the key of a row's attempt.
func RowKey(row *statepb.Row) AttemptKey {
	return AttemptKey{TaskKey{Job: row.Job, Stage: row.Stage, Index: row.Index}, row.Attempt.GetNumber()}
}

// WaitingRows yields the rows that the store does not have yet, from a key on.
func (v *View) WaitingRows(from AttemptKey) iter.Seq[*statepb.Row] { return v.rows.span(from, always) }

// WaitingRow returns an attempt's row if the store does not have it yet, and otherwise nil.
func (v *View) WaitingRow(key AttemptKey) *statepb.Row { return v.rows.get(key) }

// WinnerOf returns the attempt whose success counts for the task at a position of a command or an array, if there is one.
// Its record is nil if the state keeps none.
func (v *View) WinnerOf(job *statepb.Job, position, index int64) (key AttemptKey, record *statepb.Attempt, ok bool) {
	key.TaskKey = TaskKey{Job: job.Profile.Seq, Index: index}
	task := v.tasks.get(key.TaskKey)
	if task == nil {
		key.Number = FirstAttemptOf(job, index)
		return key, nil, position < job.Status.Stages[0].Started
	}
	record = Winner(task)
	key.Number = record.GetNumber()
	return key, record, record != nil
}

func (v *View) indexRow(row *statepb.Row, sign int64) {
	weight := 2*recordBytes + int64(len(row.Attempt.GetEnd().GetDiagnostics()))
	v.consume(v.jobs.get(row.Job).Profile.User, Rows, share.One(weight).Times(sign))
}

func (v *View) putRow(row *statepb.Row) {
	if earlier := v.rows.get(RowKey(row)); earlier != nil {
		v.indexRow(earlier, -1)
	}
	v.rows.put(RowKey(row), row)
	v.indexRow(row, +1)
}

func (t *txn) dropRow(row *statepb.Row) {
	t.indexRow(row, -1)
	t.rows.delete(RowKey(row))
}

func (t *txn) dropRowsOf(seq uint64) {
	ofJob := t.rows.span(AttemptKey{TaskKey: TaskKey{Job: seq}}, func(key AttemptKey) bool { return key.Job == seq })
	for _, row := range slices.Collect(ofJob) {
		t.dropRow(row)
	}
}

// makeRow records how an attempt has ended.
func (t *txn) makeRow(key TaskKey, a *statepb.Attempt) {
	if t.atVersion1() || t.meta.Settings.GetNoRows() {
		return
	}
	end := &statepb.AttemptEnd{
		Outcome: a.End.Outcome, ExitCode: a.End.ExitCode, Signal: a.End.Signal, Diagnostics: a.End.Diagnostics, RunMillis: a.End.RunMillis,
		CpuMillis: a.End.CpuMillis, PeakMemoryBytes: a.End.PeakMemoryBytes, Account: a.End.Account, LogBytes: a.End.LogBytes, Results: a.End.Results,
	}
	size := t.tasks.get(key).GetAsk().GetResources()
	t.putRow(&statepb.Row{Job: key.Job, Stage: key.Stage, Index: key.Index, Resources: size, Entry: t.meta.Index, EndedAt: t.meta.Clock, Attempt: &statepb.Attempt{
		Number: a.Number, NodeId: a.NodeId, NodeName: a.NodeName, Speculative: a.Speculative, StartMicros: a.StartMicros, FinishMicros: a.FinishMicros, End: end,
	}})
}

// addResults adds to the sums of what a job's winners have left.
func addResults(status *statepb.JobStatus, more *api.ResultSummary) {
	if more.Files != 0 || more.PendingFiles != 0 {
		status.Results = resultfile.Add(cmp.Or(status.Results, &api.ResultSummary{}), more)
	}
}

// rowsStored also settles each winner's pending files. That happens once, since its row goes in the same step.
func (t *txn) rowsStored(r *statepb.RowsStored) {
	for _, stored := range r.Rows {
		row := t.rows.get(AttemptKey{TaskKey{Job: stored.Job, Stage: stored.Stage, Index: stored.Index}, stored.Number})
		if row == nil || row.Entry != stored.Entry {
			continue
		}
		t.dropRow(row)
		if pending := row.Attempt.End.Results.GetOthers(); pending > 0 {
			others := cmp.Or(stored.Others, &api.ResultSummary{})
			others.PendingFiles = -pending
			t.changeJob(row.Job, func(job *statepb.Job) { addResults(job.Status, others) })
		}
	}
}
