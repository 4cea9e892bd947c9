package joblog

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/terminal"
)

// maxFollowedSteps bounds the steps that are read at once. Others are shown as those end.
const maxFollowedSteps = 32

// forStep returns a reader with the same choices for one step of a workflow. Pass it to merge afterwards.
func (r *Reader) forStep(step *api.StepStatus) *Reader {
	filter := proto.CloneOf(r.Filter)
	filter.JobId = step.GetJobId()
	return &Reader{
		Client: r.Client, Out: r.Out.ForStep(step.GetName(), step.GetKind() != "command"), Filter: filter, Attempt: r.Attempt, Tail: r.Tail,
		Pattern: r.Pattern, IgnoreCase: r.IgnoreCase, Lines: r.Lines, EveryAttempt: r.EveryAttempt, began: r.began,
	}
}

func (r *Reader) merge(step *Reader) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gaps, r.printed, r.selected = r.gaps+step.gaps, r.printed || step.printed, r.selected || step.selected
}

// printSteps is Print for a workflow.
func (r *Reader) printSteps(ctx context.Context, workflow *api.Job) error {
	for _, step := range workflow.GetSteps() {
		if step.GetStartTime() == nil {
			continue
		}
		reader := r.forStep(step)
		err := reader.Print(ctx, &api.Job{Id: step.GetJobId(), Kind: step.GetKind()})
		r.merge(reader)
		if err != nil {
			return err
		}
	}
	return nil
}

// followedStep is one step while its workflow is followed.
type followedStep struct {
	// printed is closed once all of its output is, and that of the steps before it. It is nil until the step has started or ended.
	printed chan struct{}
	// end is when the step ended, as far as its output has been followed.
	end *timestamppb.Timestamp
}

// FollowSteps is Follow for a workflow. A step prints after all that it needs.
func (r *Reader) FollowSteps(ctx context.Context, progress func(*api.Job)) (*api.Job, error) {
	followers, ctx := errgroup.WithContext(ctx)
	steps, room, began := map[string]*followedStep{}, make(chan struct{}, maxFollowedSteps), time.Now()
	takeNews := func(workflow *api.Job) {
		for _, step := range workflow.GetSteps() {
			if steps[step.GetName()] != nil || step.GetState() == api.Job_PREP {
				continue
			}
			var earlier []*followedStep
			for _, need := range step.GetNeeds() {
				if needed := steps[need.GetStep()]; needed != nil {
					earlier = append(earlier, needed)
				}
			}
			followed := &followedStep{printed: make(chan struct{})}
			steps[step.GetName()] = followed
			followers.Go(func() error { return r.followStep(ctx, step, followed, earlier, room) })
		}
	}
	var workflow *api.Job
	followers.Go(func() (err error) {
		workflow, err = r.Client.Wait(ctx, r.Filter.JobId, func(workflow *api.Job) {
			takeNews(workflow)
			if time.Since(began) > terminal.QuietFor && r.Out.Progress.Live() {
				r.Out.betweenWrites(func() { progress(workflow) })
			}
		})
		takeNews(workflow)
		return err
	})
	if err := followers.Wait(); err != nil {
		return nil, err
	}
	for _, step := range workflow.GetSteps() {
		if step.GetStartTime() != nil && !proto.Equal(steps[step.GetName()].end, step.GetFinishTime()) {
			r.noteGap(fmt.Errorf("step %s was retried meanwhile, and the output of that run is missing", step.GetName()))
		}
	}
	return workflow, nil
}

func (r *Reader) followStep(ctx context.Context, step *api.StepStatus, followed *followedStep, earlier []*followedStep, room chan struct{}) error {
	defer close(followed.printed)
	for _, needed := range earlier {
		<-needed.printed
	}
	if step.GetStartTime() == nil {
		return nil
	}
	room <- struct{}{}
	defer func() { <-room }()
	reader := r.forStep(step)
	defer r.merge(reader)
	job, err := reader.Follow(ctx, func(*api.Job) {})
	followed.end = job.GetFinishTime()
	return err
}
