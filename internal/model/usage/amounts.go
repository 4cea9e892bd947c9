// Package usage is the arithmetic of who held and used what, and when. It is pure, since the state machine counts with it.
//
// An attempt takes resources at a steady rate (amounts.go) for some spans of wall time (calendar.go). Those are
// added to its user's sheet for each hour and day that they touch, within limits (sheet.go).
package usage

import (
	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// The places in Amounts. They are stored, so none may move.
const (
	CPUHeld = iota
	CPUUsed
	CPUUnmeasured
	MemoryHeld
	MemoryUsed
	MemoryUnmeasured
	GPUHeld
	GPUUsed
	GPUUnmeasured
	TaskTime
	// TaskTimeUnmeasured tells of the memory of tasks that have no limit, and so hold none.
	TaskTimeUnmeasured
	places
)

// Amounts is thousandths of CPUs and GPUs, bytes and tasks, each times milliseconds. An unmeasured amount is the part
// of the held one whose use is not known. They are floats because a terabyte held for three hours overflows an int64.
type Amounts [places]float64

// Add adds a multiple of other.
func (a *Amounts) Add(other Amounts, times float64) {
	for i := range a {
		a[i] += float64(other[i] * times) // The conversion forbids a fused step, which some processors would round differently.
	}
}

// Rate returns what an attempt adds in each of the milliseconds that it lasted. Its end is nil while it is live.
func Rate(holds resource.Amount, end *statepb.AttemptEnd, length millis) Amounts {
	rate := Amounts{CPUHeld: float64(holds.MilliCPU), MemoryHeld: float64(holds.Memory), GPUHeld: float64(1000 * holds.GPUs), TaskTime: 1}
	reported := IsMeasured(end)
	neverStarted := reported && end.RunMillis == 0
	// It also holds its room while its files arrive, and until its end is committed.
	running := float64(min(max(end.GetRunMillis(), 0), length)) / float64(length)

	if reported {
		rate[CPUUsed] = 1000 * float64(max(end.CpuMillis, 0)) / float64(length)
	} else {
		rate[CPUUnmeasured] = rate[CPUHeld]
	}
	if reported && end.MeanMemoryBytes > 0 {
		rate[MemoryUsed] = running * float64(end.MeanMemoryBytes)
	} else if !neverStarted {
		rate[MemoryUnmeasured], rate[TaskTimeUnmeasured] = rate[MemoryHeld], 1
	}
	if reported && end.MeanBusyMilliGpus != nil {
		rate[GPUUsed] = running * min(float64(max(*end.MeanBusyMilliGpus, 0)), rate[GPUHeld])
	} else if !neverStarted {
		rate[GPUUnmeasured] = rate[GPUHeld]
	}
	return rate
}

// IsMeasured reports whether an attempt's node has said what it used.
func IsMeasured(end *statepb.AttemptEnd) bool {
	if end == nil || end.Outcome == api.Attempt_NODE_LOST {
		return false
	}
	lostItsSupervisor := end.Outcome == api.Attempt_NODE_FAULT && end.RunMillis > 0 && end.CpuMillis == 0
	return !lostItsSupervisor
}
