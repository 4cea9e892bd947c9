package judge

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"example.com/jobtracker/chaos/internal/history"
)

// searchLimit bounds the search for an order of one object's calls. The workload keeps their number small
// enough for that to take milliseconds.
const searchLimit = time.Minute

// linearizability looks, for each job and for the queues, for one order of the calls that respects real time
// and explains every answer. Linearizability is local, so objects can be checked one by one.
func linearizability(t *checker) {
	for name, ops := range t.opsOn {
		if t.Final.Status != nil {
			last := &history.Op{Client: "the final listing", Kind: history.Read, Call: t.Final.At, Return: t.Final.At, Outcome: history.Refused, Reason: notFound}
			if jobs := t.named[name]; len(jobs) > 0 {
				last.Outcome, last.Seen = history.OK, &jobs[0].JobView
			}
			ops = append(slices.Clone(ops), last)
		}
		t.linearize("job "+name, jobModel(t.Plans[name]), ops)
	}
	t.linearize("the queues", queuesModel, slices.Concat(t.ofKind[history.ApplyQueues], t.answered(history.ReadQueues)))

	statuses := t.answered(history.ReadStatus)
	t.Examined += len(statuses)
	t.neverFalls(statuses, "the latest event as number", func(op *history.Op) uint64 { return op.Status.LastEvent })
	fresh := slices.DeleteFunc(t.acknowledged(), func(op *history.Op) bool { return op.Duplicate || op.Reserved })
	t.neverFalls(fresh, "a new job with number", sequenceOf)
}

var queuesModel = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(version, call, _ any) (bool, any) {
		op := call.(*history.Op)
		if op.Kind == history.ApplyQueues && op.Possible() {
			return true, op.Queues.Version
		}
		return op.Kind == history.ApplyQueues || op.Queues.Version == version, version
	},
}

func (t *checker) linearize(object string, model porcupine.Model, ops []*history.Op) {
	ops = slices.DeleteFunc(slices.Clone(ops), func(op *history.Op) bool { return op.Outcome == history.TryAgain || neverSeen(op, ops) })
	slices.SortStableFunc(ops, func(a, b *history.Op) int { return cmp.Compare(a.Return, b.Return) })
	t.Examined += len(ops)
	switch search(model, ops, math.MaxInt64) {
	case porcupine.Ok:
	case porcupine.Unknown:
		t.fail(ops[0].Call, "no order was found within %v for the %d calls on %s", searchLimit, len(ops), object)
	case porcupine.Illegal:
		// The culprit is the first answer with which the history stops making sense.
		i, _ := slices.BinarySearchFunc(ops, porcupine.Illegal, func(op *history.Op, illegal porcupine.CheckResult) int {
			if search(model, ops, op.Return) == illegal {
				return 1
			}
			return -1
		})
		before := ""
		if i > 0 {
			before = "; the call that returned before it: " + describe(ops[i-1])
		}
		t.fail(ops[i].Return, "no order of the calls on %s explains this one: %s%s", object, describe(ops[i]), before)
	}
}

// neverSeen picks out queue changes in doubt whose version nobody read. They can always be ordered last,
// and each would double the search.
func neverSeen(op *history.Op, ops []*history.Op) bool {
	return op.Kind == history.ApplyQueues && op.Outcome == history.Unknown && !slices.ContainsFunc(ops, func(read *history.Op) bool {
		return read.Kind == history.ReadQueues && read.Queues.Version == op.Queues.Version
	})
}

// search checks the history as it stood at a time, when the calls then in flight were still in doubt.
func search(model porcupine.Model, ops []*history.Op, until history.Time) porcupine.CheckResult {
	var operations []porcupine.Operation
	for _, op := range ops {
		if op.Return > until {
			if op.Call > until || !op.Possible() || op.Kind == history.Read || op.Kind == history.ReadQueues {
				continue
			}
			pending := *op
			pending.Outcome, op = history.Unknown, &pending
		}
		end := int64(op.Return)
		if op.Outcome == history.Unknown {
			end = math.MaxInt64
		}
		operations = append(operations, porcupine.Operation{Input: op, Call: int64(op.Call), Return: end})
	}
	return porcupine.CheckOperationsTimeout(model, operations, searchLimit)
}

func describe(op *history.Op) string {
	text := fmt.Sprintf("%s by %s from %s to %s", op.Kind, op.Client, seconds(op.Call), seconds(op.Return))
	if c := op.Change; c != nil && c.Held != nil {
		text += fmt.Sprintf(" (held %t)", *c.Held)
	} else if c != nil {
		text += fmt.Sprintf(" (to %s)", cmp.Or(c.Queue, c.Priority.String()))
	}
	switch seen := op.Seen; {
	case op.Outcome == history.Refused:
		return text + " was refused as " + op.Reason.String()
	case op.Outcome == history.OK && op.Kind == history.Read:
		text += fmt.Sprintf(" saw %s, %s, queue %s, held %t", seen.State, seen.Priority, seen.Queue, seen.Held)
		if seen.Ending != 0 {
			text += ", ending as " + seen.Ending.String()
		}
		return text
	case op.Queues != nil:
		return fmt.Sprintf("%s, version %d: %s", text, op.Queues.Version, op.Outcome)
	case op.Duplicate:
		return text + ": a duplicate"
	}
	return text + ": " + string(op.Outcome)
}
