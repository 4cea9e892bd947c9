package fsm

import (
	"fmt"
	"io"
	"iter"
	"strings"

	"example.com/jobtracker/fsm/snapshotfile"
	"example.com/jobtracker/internal/model/statepb"
)

// Derived writes out every index and sum.
func (v *View) Derived() string {
	var b strings.Builder
	fmt.Fprintln(&b, v.sums)
	for node := range v.Nodes() {
		fmt.Fprintln(&b, node.Info.Id, node.Capacity, node.Used, node.Running, node.busyGPUs)
	}
	dump(&b, "queueUse", v.queueUse)
	dump(&b, "nodeNames", v.nodeNames)
	dump(&b, "suspects", v.suspects)
	dump(&b, "askedByUser", v.askedByUser)
	dump(&b, "unaskedByUser", v.unaskedByUser)
	dump(&b, "skippedFor", v.skippedFor)
	dump(&b, "itemsWanted", v.itemsWanted)
	dump(&b, "scheduleNames", v.scheduleNames)
	dump(&b, "dueSchedules", v.dueSchedules)
	dump(&b, "waitingSlots", v.waitingSlots)
	dump(&b, "runs", v.runs)
	for id, s := range v.schedules.all() {
		fmt.Fprintln(&b, "schedules", id, s.records, s.weight)
	}
	dump(&b, "dependents", v.dependents)
	dump(&b, "finished", v.finished)
	dump(&b, "finishedByUser", v.finishedByUser)
	dump(&b, "consumption", v.consumption)
	dump(&b, "historyByItems", v.historyByItems)
	dump(&b, "historyByBytes", v.historyByBytes)
	dump(&b, "uidOwners", v.uidOwners)
	dump(&b, "unmatchedStreaks", v.unmatchedStreaks)
	dump(&b, "longStreaks", v.longStreaks)
	dump(&b, "notifying", v.notifying)
	dump(&b, "waitingByRank", v.waitingByRank)
	dump(&b, "waitingByShape", v.waitingByShape)
	dump(&b, "ready", v.ready)
	dump(&b, "live", v.live)
	dump(&b, "liveOnNode", v.liveOnNode)
	dump(&b, "outputs", v.outputs)
	dump(&b, "keptWins", v.keptWins)
	dump(&b, "masters", v.masters)
	for key, period := range v.usagePeriods.all() {
		fmt.Fprintln(&b, "usagePeriods", key, period.lines)
	}
	dump(&b, "timers", v.timers)
	dump(&b, "expiries", v.expiries)
	return b.String()
}

func (p waitingKey) String() string { return fmt.Sprint(*p.shape, p.job, p.priority) }

func dump[K comparable, V any](w io.Writer, name string, t table[K, V]) {
	for key, value := range t.all() {
		fmt.Fprintln(w, name, key, value)
	}
}

func (v *View) Records() iter.Seq[*statepb.Record] { return v.records() }

func WriteRecords(w io.Writer, records iter.Seq[*statepb.Record]) error {
	_, _, err := snapshotfile.Write(w, firstVersion, records)
	return err
}

const DetailedTasks = detailedTasks
