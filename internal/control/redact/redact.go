// Package redact says how a job or an attempt ended in words that anyone may read. A node's own words, and a
// master's, may quote the job's data, so they are only for those who may read its logs.
package redact

import (
	"fmt"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/statepb"
)

// End says how an attempt ended.
func End(end *statepb.AttemptEnd) string {
	switch end.Outcome {
	case api.Attempt_SUCCEEDED:
		return ""
	case api.Attempt_EXIT_CODE:
		return fmt.Sprintf("exited with status %d", end.ExitCode)
	case api.Attempt_SIGNAL:
		return fmt.Sprintf("ended by signal %d", end.Signal)
	case api.Attempt_TIME_LIMIT:
		return "ran past its time limit"
	case api.Attempt_OUT_OF_MEMORY:
		return "ran out of memory"
	case api.Attempt_START_FAILED:
		return "could not start"
	case api.Attempt_NODE_FAULT:
		return "its node could not run it"
	}
	return auth.RedactText(fsm.DescribeEnd(end))
}

// taskFailed matches what stands before a node's words, which version 1 stored unsealed. Its wording is part of the format.
var taskFailed = lazy.Regexp(`^(the \w+|\d+ of \d+ \w+ failed; \w+ \d+) failed( \d+ times, last)? on node [^:]+`)

// Diagnostics takes the text with which a job ended. The job is nil if it has expired, and may have been retried since.
func Diagnostics(view *fsm.View, job *statepb.Job, text string) string {
	current := job != nil && job.Status.Diagnostics == text
	switch {
	case text == "":
		return ""
	case current && job.Status.Master.GetFinished():
		return auth.Redacted
	}
	if key, found := view.FindAttempt(job.GetStatus().GetFailureId()); current && found {
		if end := view.Attempt(key).GetEnd(); end != nil {
			if before, after, quoted := strings.Cut(text, ": "+fsm.DescribeEnd(end)); quoted {
				return auth.RedactText(before + ": " + End(end) + after)
			}
		}
	}
	if where := taskFailed().FindString(text); where != "" {
		return where
	}
	if !current {
		return auth.Redacted // It may be a master's own words.
	}
	return auth.RedactText(text)
}
