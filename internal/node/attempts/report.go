package attempts

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/hadoop/yarn/container"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/node"
	"example.com/jobtracker/internal/node/mrtask"
)

// This file turns an exit into a report. None of it needs the lock.

// maxResultBytes bounds what a MapReduce attempt leaves for later stages, which every server stores.
const maxResultBytes = 1 << 10

func killedEnd(id string) *statepb.AttemptEnd {
	return &statepb.AttemptEnd{AttemptId: id, Outcome: api.Attempt_KILLED, Diagnostics: "stopped before it had started", LogBytes: []int64{0, 0}}
}

// endOf gives a RunMillis of 0 only if the attempt surely never started.
func endOf(id string, exit executor.Exit) *statepb.AttemptEnd {
	end := &statepb.AttemptEnd{AttemptId: id, Outcome: exit.Outcome, ExitCode: int32(exit.ExitCode), Signal: int32(exit.Signal),
		Diagnostics: node.Cut(exit.Diagnostics, node.MaxDiagnosticsBytes), CpuMillis: exit.CPU.Milliseconds(), PeakMemoryBytes: exit.PeakMemoryBytes}
	end.MeanMemoryBytes = exit.MeanMemoryBytes
	if !exit.Lost {
		end.LogBytes = []int64{exit.Logs[api.LogStream_STDOUT].Written, exit.Logs[api.LogStream_STDERR].Written}
	}
	if exit.Run > 0 {
		end.RunMillis = max(exit.Run.Milliseconds(), 1)
	}
	if exit.Outcome != api.Attempt_SUCCEEDED && exit.Outcome != api.Attempt_KILLED {
		stdout, stderr := exit.Logs[api.LogStream_STDOUT], exit.Logs[api.LogStream_STDERR]
		end.StdoutTail, end.StdoutTailOffset = stdout.Tail, stdout.Written-int64(len(stdout.Tail))
		end.StderrTail, end.StderrTailOffset = stderr.Tail, stderr.Written-int64(len(stderr.Tail))
	}
	return end
}

func complainsOfSpace(exit *executor.Exit) bool {
	return exit.Outcome == api.Attempt_EXIT_CODE && bytes.Contains(bytes.ToLower(exit.Logs[api.LogStream_STDERR].Tail), []byte(syscall.ENOSPC.Error()))
}

// explain adds to an exit what only the node's disk can tell.
func (t *Table) explain(a *attempt, exit executor.Exit) *statepb.AttemptEnd {
	switch {
	case a.record.YARN:
		return t.yarnEnd(a, exit)
	case a.record.Streaming:
		return t.streamingEnd(a, exit)
	}
	return t.diskFullEnd(a, exit)
}

// diskFullEnd spares a command the blame for a disk that others have filled.
func (t *Table) diskFullEnd(a *attempt, exit executor.Exit) *statepb.AttemptEnd {
	if !t.Preparer.Space.FilledByOthers(t.life, a.record.User) {
		return endOf(a.id, exit)
	}
	// It may have filled the disk between two looks, and a free retry would fill the next node's.
	if amount, place, explains := t.Preparer.Space.LeftBy(t.life, a.asWriter()); explains {
		t.Log.Warn("an attempt has filled the disk", "attempt", a.id, "user", a.record.User, "holds", amount, "folder", place)
		exit.Remark(fmt.Sprintf("it filled the disk of node %s: it left %s, mostly in %s", t.Node.Name, amount, place))
		return endOf(a.id, exit)
	}
	exit.Outcome = api.Attempt_NODE_FAULT
	exit.Remark("the node's disk was full, through no fault of this user's")
	return endOf(a.id, exit)
}

// streamingEnd adds what a MapReduce attempt's process had to say.
func (t *Table) streamingEnd(a *attempt, exit executor.Exit) *statepb.AttemptEnd {
	id, user := a.id, a.record.User
	if exit.Outcome != api.Attempt_SUCCEEDED && exit.Outcome != api.Attempt_EXIT_CODE {
		return endOf(id, exit)
	}
	report, err := mrtask.ReadReport(t.folders.Temp(id))
	switch {
	case exit.ExitCode == mrtask.ExitNoReport || err != nil && exit.ExitCode == 0:
		// The user's commands can wreck that folder too, and must not get a node taken out for it.
		exit.Outcome, exit.ExitCode = api.Attempt_EXIT_CODE, max(exit.ExitCode, 1)
		exit.Diagnostics = fmt.Sprintf("the task could not leave its report in its TMPDIR: %v", err)
		t.Health.CheckDiskSoon()
		if t.Preparer.Space.FilledByOthers(t.life, user) || errors.Is(err, syscall.EIO) {
			exit.Outcome = api.Attempt_NODE_FAULT
		}
	case err != nil: // it crashed, and its stderr says how
	case report.Error != "":
		exit.Diagnostics, exit.ExitCode = report.Error, max(report.ExitCode, 1)
		if report.TimedOut {
			exit.Outcome = api.Attempt_TIME_LIMIT
		} else if report.DiskFull && t.Preparer.Space.FilledByOthers(t.life, user) { // and not the disk of the job's output
			exit.Outcome = api.Attempt_NODE_FAULT
		}
	case len(report.Result.Data) > maxResultBytes:
		exit.Outcome, exit.ExitCode = api.Attempt_EXIT_CODE, 1
		exit.Diagnostics = fmt.Sprintf("its result for later stages is %d bytes, and the limit is %d", len(report.Result.Data), maxResultBytes)
	default:
		end := endOf(id, exit)
		end.Counters, end.Result, end.NextStageTasks = report.Result.Counters.List(), report.Result.Data, int64(report.Result.Maps)
		return end
	}
	return endOf(id, exit)
}

// yarnEnd tells a container that could not start from one that failed.
func (t *Table) yarnEnd(a *attempt, exit executor.Exit) *statepb.AttemptEnd {
	id, user := a.id, a.record.User
	switch {
	case exit.Outcome == api.Attempt_OUT_OF_MEMORY && !exit.MachineShort:
		exit.Diagnostics = fmt.Sprintf("the container reached its limit of physical memory, at %s; ask for a larger one", units.Bytes(exit.PeakMemoryBytes))
	case exit.Outcome == api.Attempt_EXIT_CODE && exit.ExitCode == container.ExitNotStarted:
		if failure := container.ReadFailure(t.folders.Temp(id)); failure != "" {
			exit.Outcome, exit.Diagnostics = api.Attempt_START_FAILED, failure
			if t.Preparer.Space.FilledByOthers(t.life, user) {
				exit.Outcome = api.Attempt_NODE_FAULT
			}
		}
	}
	return endOf(id, exit)
}

// describeAccount names the account in a report, and says so if it is why the attempt or its submitter is refused a file.
func describeAccount(end *statepb.AttemptEnd, attempt *record, nodeName string) {
	r := attempt.RanAs
	end.Account = r.Account
	if r.AssignedID == 0 {
		return
	}
	var remark string
	switch said := slices.Concat([]byte(end.Diagnostics), end.StderrTail, end.StdoutTail); {
	case describe.OwnFailure(end.Outcome) && mentionsDenial(said):
		remark = "open the files and folders that it needs to that ID"
	case end.Outcome == api.Attempt_SUCCEEDED && r.ClosingUmask != 0:
		remark = fmt.Sprintf("with the umask %03o, no other account can read files that it has made; submit it under a looser one", r.ClosingUmask)
	default:
		return
	}
	remark = fmt.Sprintf("it ran as %s (ID %d), since %s has no account on node %s: %s, or ask for an account there", r.Account, r.AssignedID, attempt.User, nodeName, remark)
	end.Diagnostics = node.Cut(strings.TrimPrefix(end.Diagnostics+"; "+remark, "; "), node.MaxDiagnosticsBytes)
}

func mentionsDenial(text []byte) bool {
	text = bytes.ToLower(text)
	return slices.ContainsFunc([]string{"permission denied", "operation not permitted", "accessdeniedexception", "may not be executed"},
		func(words string) bool { return bytes.Contains(text, []byte(words)) })
}
