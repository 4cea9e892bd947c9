package testtask

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/client"
)

// recordedMaster makes calls in the name of one attempt of a master, and records each before and after.
type recordedMaster struct {
	sdk     *client.Master
	attempt string
	file    *os.File
}

// newRecordedMaster changes this process's environment, where the SDK looks for its attempt.
func newRecordedMaster(path, attempt, token string) (*recordedMaster, error) {
	if err := errors.Join(os.Setenv("JOBTRACKER_ATTEMPT_ID", attempt), os.Setenv(tokenVariable, token)); err != nil {
		return nil, err
	}
	sdk, err := client.NewMaster()
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	return &recordedMaster{sdk, attempt, file}, err
}

func (v *recordedMaster) Close() {
	v.sdk.Close()
	v.file.Close()
}

func (v *recordedMaster) register(ctx context.Context) error {
	return v.record(&history.MasterCall{Kind: history.Register}, func() error {
		_, err := v.sdk.Register(ctx, nil)
		return err
	})
}

func (v *recordedMaster) finish(ctx context.Context, state api.Job_State) error {
	return v.record(&history.MasterCall{Kind: history.Finish, State: state}, func() error {
		return v.sdk.Finish(ctx, &api.FinishApplicationRequest{State: state})
	})
}

func (v *recordedMaster) allocate(ctx context.Context, request *api.AllocateRequest) (reply *api.AllocateResponse, err error) {
	call := &history.MasterCall{Kind: history.Allocate, Asks: map[string]int64{}, Release: request.Release}
	for _, ask := range request.Asks {
		call.Asks[ask.Id] = ask.Count
	}
	err = v.record(call, func() (err error) {
		reply, err = v.sdk.Allocate(ctx, request)
		call.Granted, call.Ended = containers(reply.GetGranted()), containers(reply.GetEnded())
		return err
	})
	return reply, err
}

func containers(notices []*api.Container) (records []history.Container) {
	for _, c := range notices {
		a := c.GetAttempt()
		records = append(records, history.Container{Index: c.GetIndex(), Ask: c.GetAskId(), Attempt: a.GetId(), Node: a.GetNode(), Outcome: a.GetOutcome()})
	}
	return records
}

func (v *recordedMaster) record(call *history.MasterCall, do func() error) error {
	call.Attempt, call.Call, call.Outcome = v.attempt, history.Monotonic(), history.Unknown
	if err := appendRecord(v.file, call); err != nil {
		return err
	}
	err := do()
	call.Return = history.Monotonic()
	if err == nil {
		call.Outcome = history.OK
	} else if failure, ok := errors.AsType[*client.Error](err); ok && errors.Is(err, client.ErrRefused) {
		call.Outcome, call.Reason, call.Error = history.Refused, failure.Reason, fmt.Sprintf("%.300s", err)
	}
	return errors.Join(err, appendRecord(v.file, call))
}

// ReadCalls returns the calls that masters have recorded, each caller's in order, with times counted from origin.
func ReadCalls(path string, origin time.Duration) ([]history.MasterCall, error) {
	calls, err := readRecords(path, func(call history.MasterCall) string { return fmt.Sprintf("%s %d", call.Attempt, call.Call) })
	for i := range calls {
		calls[i].Call -= origin
		if calls[i].Return != 0 {
			calls[i].Return -= origin
		}
	}
	return calls, err
}
