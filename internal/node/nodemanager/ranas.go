package nodemanager

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

// ranAs is the account of an attempt.
type ranAs struct {
	Account string `json:",omitempty"`
	// AssignedID is set if its user has no account on the node.
	AssignedID uint32 `json:",omitempty"`
	// ClosingUmask is set if it may leave files for its submitter, which this umask closes to all but that ID.
	ClosingUmask uint32 `json:",omitempty"`
}

// describe names the account in a report, and says so if it is why the attempt or its submitter is refused a file.
func (r ranAs) describe(end *statepb.AttemptEnd, user, node string) {
	if end.Account = r.Account; r.AssignedID == 0 {
		return
	}
	var remark string
	switch said := slices.Concat([]byte(end.Diagnostics), end.StderrTail, end.StdoutTail); {
	case isTaskFailure(end.Outcome) && mentionsDenial(said):
		remark = "open the files and folders that it needs to that ID"
	case end.Outcome == api.Attempt_SUCCEEDED && r.ClosingUmask != 0:
		remark = fmt.Sprintf("with the umask %03o, no other account can read files that it has made; submit it under a looser one", r.ClosingUmask)
	default:
		return
	}
	remark = fmt.Sprintf("it ran as %s (ID %d), since %s has no account on node %s: %s, or ask for an account there", r.Account, r.AssignedID, user, node, remark)
	end.Diagnostics = cut(strings.TrimPrefix(end.Diagnostics+"; "+remark, "; "), maxDiagnosticsBytes)
}

func mentionsDenial(text []byte) bool {
	text = bytes.ToLower(text)
	return slices.ContainsFunc([]string{"permission denied", "operation not permitted", "accessdeniedexception", "may not be executed"},
		func(words string) bool { return bytes.Contains(text, []byte(words)) })
}

// mayLeaveFiles reports whether an attempt has been told of a place outside its own folders, or runs a script that may know one.
func mayLeaveFiles(start *wirepb.Start, spec *api.JobSpec) bool {
	if streaming := spec.GetStreaming(); streaming != nil {
		output := streaming.Settings[conf.OutputDir]
		return start.Stage == mapreduce.StageCleanup && start.Commit && !strings.HasPrefix(output, "s3")
	}
	hasPath := func(word string) bool { return strings.Contains(word, "/") }
	command := spec.GetCommand()
	return command != nil && (command.WorkingDir != "" || len(spec.Files) > 0 || spec.Array.GetLines() != nil ||
		slices.ContainsFunc(command.Argv, hasPath) || slices.ContainsFunc(slices.Collect(maps.Values(spec.Env)), hasPath))
}
