package nodemanager

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/node/mrtask"
)

// The limits of what a node reports.
const (
	maxDiagnosticsBytes = 1 << 10
	maxResultBytes      = 1 << 10
	maxStatusBytes      = 256
)

const cutMarker = " [...cut...] "

// cleanText makes text that protobuf accepts.
func cleanText(text string) string { return strings.ToValidUTF8(text, "?") }

// cut shortens text to limit bytes. It keeps both ends, since a cause tends to come first and the last words last.
func cut(text string, limit int) string {
	if text = cleanText(text); len(text) <= limit {
		return text
	}
	half := (limit - len(cutMarker)) / 2
	return strings.ToValidUTF8(text[:half], "") + cutMarker + strings.ToValidUTF8(text[len(text)-half:], "")
}

func isTaskFailure(outcome api.Attempt_Outcome) bool {
	return api.Attempt_EXIT_CODE <= outcome && outcome <= api.Attempt_START_FAILED
}

func killedEnd(id string) *statepb.AttemptEnd {
	return &statepb.AttemptEnd{AttemptId: id, Outcome: api.Attempt_KILLED, Diagnostics: "stopped before it had started"}
}

// lostEnd is the report of an attempt that may have run, with no telling how it went.
func lostEnd(id, why string) *statepb.AttemptEnd {
	return &statepb.AttemptEnd{AttemptId: id, Outcome: api.Attempt_NODE_FAULT, Diagnostics: why, RunMillis: 1}
}

// endOf gives a RunMillis of 0 only if the attempt surely never started.
func endOf(id string, exit executor.Exit) *statepb.AttemptEnd {
	end := &statepb.AttemptEnd{AttemptId: id, Outcome: exit.Outcome, ExitCode: int32(exit.ExitCode), Signal: int32(exit.Signal),
		Diagnostics: cut(exit.Diagnostics, maxDiagnosticsBytes), CpuMillis: exit.CPU.Milliseconds(), PeakMemoryBytes: exit.PeakMemoryBytes}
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

// crowdedEnd spares a command the blame for a disk that others have filled.
func (m *manager) crowdedEnd(a *attempt, exit executor.Exit) *statepb.AttemptEnd {
	if !m.space.crowdsOut(m.life, a.record.User) {
		return endOf(a.id, exit)
	}
	// It may have filled the disk between two looks, and a free retry would fill the next node's.
	if short := m.space.shortage(); short != nil && m.space.filler.Load().user == "" {
		outside := m.newSurvey(short).footprintOf(m.life, a, nil, searchTime)
		if taken, place := outside.named(); short.of(taken) >= short.reserve/2 {
			m.log.Warn("an attempt has filled the disk", "attempt", a.id, "user", a.record.User, "holds", short.describe(taken), "folder", place)
			exit.Remark(fmt.Sprintf("it filled the disk of node %s: it left %s, mostly in %s", m.cfg.Name, short.describe(taken), place))
			return endOf(a.id, exit)
		}
	}
	exit.Outcome = api.Attempt_NODE_FAULT
	exit.Remark("the node's disk was full, through no fault of this user's")
	return endOf(a.id, exit)
}

// streamingEnd adds what a MapReduce attempt's process had to say.
func (m *manager) streamingEnd(a *attempt, exit executor.Exit) *statepb.AttemptEnd {
	id, user := a.id, a.record.User
	if exit.Outcome != api.Attempt_SUCCEEDED && exit.Outcome != api.Attempt_EXIT_CODE {
		return endOf(id, exit)
	}
	report, err := mrtask.ReadReport(executor.TempDir(m.folders.work(id)))
	switch {
	case exit.ExitCode == mrtask.ExitNoReport || err != nil && exit.ExitCode == 0:
		// The user's commands can wreck that folder too, and must not get a node taken out for it.
		exit.Outcome, exit.ExitCode = api.Attempt_EXIT_CODE, max(exit.ExitCode, 1)
		exit.Diagnostics = fmt.Sprintf("the task could not leave its report in its TMPDIR: %v", err)
		if m.health.checkSoon(); m.space.crowdsOut(m.life, user) || errors.Is(err, syscall.EIO) {
			exit.Outcome = api.Attempt_NODE_FAULT
		}
	case err != nil: // it crashed, and its stderr says how
	case report.Error != "":
		exit.Diagnostics, exit.ExitCode = report.Error, max(report.ExitCode, 1)
		if report.TimedOut {
			exit.Outcome = api.Attempt_TIME_LIMIT
		} else if report.DiskFull && m.space.crowdsOut(m.life, user) { // and not the disk of the job's output
			exit.Outcome = api.Attempt_NODE_FAULT
		}
	case len(report.Result.Data) > maxResultBytes:
		exit.Outcome, exit.ExitCode = api.Attempt_EXIT_CODE, 1
		exit.Diagnostics = fmt.Sprintf("its result for later stages is %d bytes, and the limit is %d", len(report.Result.Data), maxResultBytes)
	default:
		end := endOf(id, exit)
		end.Counters, end.Result, end.NextStageTasks = countersOf(report.Result.Counters), report.Result.Data, int64(report.Result.Maps)
		return end
	}
	return endOf(id, exit)
}

// countersOf passes on all of them. The task and the leader fail an attempt that is past their limits.
func countersOf(counters mapreduce.Counters) (list []*api.Counter) {
	for _, group := range slices.Sorted(maps.Keys(counters)) {
		for _, name := range slices.Sorted(maps.Keys(counters[group])) {
			list = append(list, &api.Counter{Group: group, Name: name, Value: counters[group][name]})
		}
	}
	return list
}
