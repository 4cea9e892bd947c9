package fsm

import (
	"cmp"
	"iter"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
)

// The state counts what each user holds of each of its tables. The leader admits commands by these
// counts (see package quota), so the limits can follow the servers' disks without being replicated.

// Pool is a part of the state that users share.
type Pool int

// The pools.
const (
	// Jobs counts the unfinished jobs, and the bytes of all jobs with their tasks.
	Jobs Pool = iota
	// Tasks is the part of those bytes that the records of tasks take.
	Tasks
	// History is the ended jobs that retention may remove.
	History
	// Files counts a staged file for each user who holds it.
	Files
	Keys
	Requests
	ReservedIDs
	Deliveries
	// Pools is their number.
	Pools
)

// Consumption is what one user, or everyone, holds of each pool.
type Consumption [Pools]share.Amount

// Consumed returns what a user holds of a pool, and what all users do.
func (v *View) Consumed(user string, pool Pool) (own, total share.Amount) {
	if holdings := v.holdings.get(user); holdings != nil {
		own = holdings[pool]
	}
	return own, v.sums.held[pool]
}

// Consumers yields the users who hold anything, by name.
func (v *View) Consumers() iter.Seq[string] { return v.holdings.keys("", always) }

func (v *View) consume(user string, pool Pool, change share.Amount) {
	if change == (share.Amount{}) {
		return
	}
	holdings := v.ownHoldings[user]
	if holdings == nil {
		holdings = new(*cmp.Or(v.holdings.get(user), &Consumption{}))
		v.holdings.put(user, holdings)
		remember(&v.ownHoldings, user, holdings)
	}
	if pool == History {
		v.rankHistory(user, holdings[pool], -1)
		v.rankHistory(user, holdings[pool].Plus(change), +1)
	}
	holdings[pool], v.sums.held[pool] = holdings[pool].Plus(change), v.sums.held[pool].Plus(change)
	if *holdings == (Consumption{}) {
		v.holdings.delete(user)
		delete(v.ownHoldings, user)
	}
}

func (v *View) holdStatus(job *statepb.Job, sign int64) {
	v.consume(job.Profile.User, Jobs, share.Amount{Bytes: sign * (weighStatus(job.Status) + WeighLongText(job.Status.Diagnostics))})
}

// holdChangedStatuses ends an entry. A status may be megabytes of asks, and change thousands of times in one entry, so it is weighed only now.
func (t *txn) holdChangedStatuses() {
	for _, seq := range t.changes.Jobs {
		if job := t.jobs.get(seq); job != nil {
			t.holdStatus(job, +1)
		}
	}
}

// holder is a user by how much they hold, the largest first.
type holder struct {
	amount int64
	user   string
}

func compareHolders(a, b holder) int {
	return cmp.Or(cmp.Compare(b.amount, a.amount), strings.Compare(a.user, b.user))
}

func (v *View) rankHistory(user string, held share.Amount, sign int64) {
	if held.Items > 0 {
		v.historyByItems.mark(holder{held.Items, user}, sign)
		v.historyByBytes.mark(holder{held.Bytes, user}, sign)
	}
}

// Weights stand for records' sizes. They decide what retention removes, so they count no sentence
// that a build may word in its own way; a failure's words have a flat allowance.
const (
	recordBytes  = 64
	jobBytes     = 192
	wordingBytes = 256
	// smallSpecBytes is too little to hide much memory in.
	smallSpecBytes = 4 << 10
)

// WeighSpec returns the bytes for which a job with a spec counts before it has tasks.
func WeighSpec(spec *api.JobSpec) int64 {
	size := int64(proto.Size(spec))
	if size > smallSpecBytes {
		size += recordBytes * countElements(spec.ProtoReflect())
	}
	return jobBytes + size + recordBytes*int64(len(spec.GetAfter()))
}

// countElements counts the items of all lists and maps, each of which takes far more memory than disk.
func countElements(message protoreflect.Message) (count int64) {
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
			count += int64(value.Map().Len())
		case field.IsList():
			count += int64(value.List().Len())
			for i := 0; field.Message() != nil && i < value.List().Len(); i++ {
				count += countElements(value.List().Get(i).Message())
			}
		case field.Message() != nil:
			count += countElements(value.Message())
		}
		return true
	})
	return count
}

func weighStatus(status *statepb.JobStatus) int64 {
	size := weighCounters(status.Counters)
	for _, ask := range status.Master.GetAsks() {
		size += recordBytes + int64(proto.Size(ask))
	}
	for _, name := range status.Master.GetAvoidedNodes() {
		size += int64(len(name))
	}
	if status.State == api.Job_FAILED || status.State == api.Job_KILLED {
		size += wordingBytes
	}
	return size
}

func weighCounters(counters []*api.Counter) (size int64) {
	for _, c := range counters {
		size += int64(16 + len(c.Group) + len(c.Name))
	}
	return size
}

func weighTask(task *statepb.Task) int64 {
	if task == nil {
		return 0
	}
	size := int64(recordBytes)
	if task.Ask != nil {
		size += int64(proto.Size(task.Ask))
	}
	for _, attempt := range task.Attempts {
		size += recordBytes
		if end := attempt.End; end != nil {
			size += int64(len(end.StdoutTail)+len(end.StderrTail)+len(end.Result)) + weighCounters(end.Counters)
			if end.Outcome != api.Attempt_SUCCEEDED && attempt.FinishMicros != 0 {
				size += wordingBytes
			}
		}
	}
	return size
}

// WeighLongText returns what a failure's words take past their allowance. That counts in Jobs, which
// decides nothing in the state machine, and not in History.
func WeighLongText(text string) int64 { return max(int64(len(text))-wordingBytes, 0) }

func longDiagnostics(task *statepb.Task) (size int64) {
	for _, attempt := range task.GetAttempts() {
		size += WeighLongText(attempt.End.GetDiagnostics())
	}
	return size
}

// WeighKey returns the bytes for which a key counts.
func WeighKey(key string) int64 { return recordBytes + int64(len(key)) }

// SizeFor returns the size of a file as a user has given it.
func SizeFor(file *statepb.File, hold *statepb.File_Hold) int64 {
	if hold.SizeBytes != nil {
		return *hold.SizeBytes
	}
	return file.SizeBytes
}

// WeighFile returns the bytes for which a staged file counts: whole blocks of the disk, and at least one for its record and name.
func WeighFile(size int64) int64 {
	const block = 4 << 10
	return max((size+block-1)/block, 1) * block
}
