// Package plan checks a job's spec and lays out its stages. It is where the kinds of job
// are told apart, so that the state machine need not know them.
package plan

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/storage"
)

const (
	// defaultRetryDelay keeps a command that fails at once from spending all its retries in a moment.
	defaultRetryDelay = time.Second
	// maxProgramNameBytes keeps a long script, given in place of a program, out of lists.
	maxProgramNameBytes = 64
	// bookkeepingAttempts is for the stages that set up and commit, which run none of the user's code.
	bookkeepingAttempts = 4
)

// Submission returns a valid spec with its plan, ready for the state machine, or says what is wrong with it.
func Submission(spec *api.JobSpec) (*statepb.Submission, error) {
	switch {
	case spec.GetArray().GetInput() != "":
		return nil, errors.New("only a step of a workflow can take its items from an input")
	case spec.GetWorkflow() == nil:
		return jobSubmission(spec)
	}
	if err := checkSpec(spec); err != nil {
		return nil, err
	}
	return workflowSubmission(spec)
}

func jobSubmission(spec *api.JobSpec) (*statepb.Submission, error) {
	if err := checkSpec(spec); err != nil {
		return nil, err
	}
	stages, err := stagesOfKind(spec)
	if err != nil {
		return nil, err
	}
	Need(stages, ability.Needed(spec)...)
	name, hash := programOf(spec)
	return &statepb.Submission{Spec: spec, Plan: stages, ProgramName: name, ProgramHash: hash}, nil
}

// programOf says nothing of a job that has no command of its own. What such a job runs may be secret.
func programOf(spec *api.JobSpec) (name string, hash uint64) {
	argv := cmp.Or(spec.GetCommand(), spec.GetApplication().GetCommand()).GetArgv()
	if len(argv) == 0 {
		return "", fsm.UnknownProgram
	}
	if base := path.Base(argv[0]); spec.Name == "" && len(base) <= maxProgramNameBytes {
		name = base
	}
	return name, max(xxhash.Sum64String(strings.Join(argv, "\x00")), fsm.UnknownProgram)
}

// Need makes all of a job's stages need some abilities of their nodes.
func Need(stages []*statepb.StagePlan, abilities ...string) {
	for _, stage := range stages {
		stage.Needs = append(stage.Needs, abilities...)
		slices.Sort(stage.Needs)
		stage.Needs = slices.Compact(stage.Needs)
	}
}

func stagesOfKind(spec *api.JobSpec) ([]*statepb.StagePlan, error) {
	switch kind := spec.Kind.(type) {
	case *api.JobSpec_Command:
		return commandStages(spec, kind.Command)
	case *api.JobSpec_Streaming:
		return streamingStages(spec, kind.Streaming)
	case *api.JobSpec_Application:
		return applicationStages(spec, kind.Application)
	}
	return nil, errors.New(`the spec says nothing to run; give it a command, such as {"command":{"argv":["true"]}}`)
}

func commandStages(spec *api.JobSpec, command *api.Command) ([]*statepb.StagePlan, error) {
	if err := checkCommand(command); err != nil {
		return nil, err
	}
	stage := &statepb.StagePlan{Name: "task", Tasks: 1, MaxAttempts: spec.Retries + 1, RetryDelayMillis: retryDelay(spec)}
	var err error
	if spec.Array != nil {
		stage.Tasks, err = fsm.ArraySize(spec.Array)
		stage.MaxFailures = spec.Array.MaxFailures
	}
	return []*statepb.StagePlan{stage}, err
}

func retryDelay(spec *api.JobSpec) (millis int64) {
	switch {
	case spec.Retries == 0:
		return 0
	case spec.RetryDelay == nil:
		return defaultRetryDelay.Milliseconds()
	}
	return spec.RetryDelay.AsDuration().Milliseconds()
}

func streamingStages(spec *api.JobSpec, streaming *api.Streaming) ([]*statepb.StagePlan, error) {
	if spec.Array != nil || spec.Retries != 0 || spec.RetryDelay != nil {
		return nil, errors.New("a streaming job cannot be an array or set retries or their delay; use mapreduce.map.maxattempts and mapreduce.reduce.maxattempts")
	}
	config, err := conf.ReadNew(streaming.GetSettings())
	if err = cmp.Or(err, storage.CheckJobSettings(streaming.GetStorageSettings()), storage.CheckJobSettings(spec.Submitter.GetStorage())); err != nil {
		return nil, err
	}
	if config.Reducers > fsm.MaxStageTasks {
		return nil, fmt.Errorf("%d reducers are over the limit of %d", config.Reducers, fsm.MaxStageTasks)
	}
	work := func(name string, stage conf.Stage) *statepb.StagePlan {
		return &statepb.StagePlan{
			Name: name, MilliCpu: int64(stage.CPUs) * 1000, MemoryBytes: stage.MemoryBytes, MaxAttempts: int32(cmp.Or(stage.MaxAttempts, 1)),
			MaxFailures: new(int64), ToleratedPercent: int32(stage.ToleratedFailurePercent), Speculative: stage.Speculative,
		}
	}
	maps := work(mapreduce.StageMap, config.Map)
	setup := &statepb.StagePlan{
		Name: mapreduce.StageSetup, Tasks: 1, MaxAttempts: bookkeepingAttempts, MaxFailures: new(int64),
		Properties: &statepb.StageProperties{Bookkeeping: true, SizesNextStage: true},
	}
	stages := []*statepb.StagePlan{setup, maps}
	if config.Reducers > 0 {
		reduces := work(mapreduce.StageReduce, config.Reduce)
		maps.KeepsOutput, reduces.Tasks, reduces.Overlap = true, int64(config.Reducers), 1-min(max(config.SlowStart, 0), 1)
		stages = append(stages, reduces)
	}
	cleanup := &statepb.StagePlan{
		Name: mapreduce.StageCleanup, Tasks: 1, MaxAttempts: bookkeepingAttempts, RetryDelayMillis: defaultRetryDelay.Milliseconds(),
		Properties: &statepb.StageProperties{Bookkeeping: true, Final: true},
	}
	return append(stages, cleanup), nil
}
