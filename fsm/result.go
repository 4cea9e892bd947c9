package fsm

import (
	"fmt"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/statepb"
)

func refuse(reason api.Error_Reason, format string, args ...any) *api.Error {
	return &api.Error{Reason: reason, Message: strings.ToValidUTF8(fmt.Sprintf(format, args...), "?")}
}

// refused wraps a refusal, which may be nil.
func refused(err *api.Error) *statepb.Result { return &statepb.Result{Error: err} }

// one is the result of a command about a single job.
func one(job *statepb.Job, err *api.Error) *statepb.Result {
	if err != nil {
		return refused(err)
	}
	return &statepb.Result{Jobs: []*statepb.JobResult{resultFor(job, nil)}}
}

func resultFor(job *statepb.Job, err *api.Error) *statepb.JobResult {
	return &statepb.JobResult{Stamp: job.GetProfile().GetStamp(), Job: job.GetProfile().GetSeq(), State: job.GetStatus().GetState(), Error: err}
}

// count adds one to a counter in a map that may be nil.
func count(counters *map[string]int64, name string) {
	if *counters == nil {
		*counters = map[string]int64{}
	}
	(*counters)[name]++
}

// FirstRefusal returns the refusal of a command, or of the first of its jobs that has one, or nil.
func FirstRefusal(result *statepb.Result) *api.Error {
	for _, job := range result.Jobs {
		if job.Error != nil {
			return job.Error
		}
	}
	return result.Error
}
