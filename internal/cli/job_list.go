package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/model/ids"
)

const (
	// By default a list has this many of the newest unfinished jobs, and of the newest that have ended.
	listedUnfinished = 200
	listedEnded      = 20
	nameColumns      = 32
)

var jobStates = []string{"prep", "running", "succeeded", "failed", "killed"}

type jobFilter struct {
	command           *cobra.Command
	user, queue, name string
	schedule          string
	states            []string
	since             time.Duration
	// all and dryRun are for the commands that act on the jobs which match; see chooseJobs.
	all, dryRun bool
}

func (a *app) addJobFilter(command *cobra.Command) *jobFilter {
	f, flags := &jobFilter{command: command}, command.Flags()
	flags.StringSliceVar(&f.states, "state", nil, "only jobs in these `STATES`: "+strings.Join(jobStates, ", "))
	flags.StringVar(&f.user, "user", "", "only the jobs of this `USER`")
	flags.StringVar(&f.queue, "queue", "", "only jobs in this `QUEUE`, or below it")
	flags.StringVar(&f.name, "name", "", "only jobs whose name holds this `TEXT`")
	flags.StringVar(&f.schedule, "schedule", "", "only the jobs that the schedule `NAME` made")
	flags.Var(durationValue(&f.since), "since", "only jobs submitted within this time, such as 2h")
	completeFlag(command, "state", completeWords(jobStates...))
	completeFlag(command, "queue", a.completeWith(queueNames))
	return f
}

func (f *jobFilter) given() bool {
	return f.user != "" || f.queue != "" || f.name != "" || f.schedule != "" || len(f.states) > 0 || f.since > 0
}

func (f *jobFilter) request() (*api.ListJobsRequest, error) {
	// An unset shell variable must not widen a kill.
	for _, name := range []string{"state", "user", "queue", "name", "schedule"} {
		if flag := f.command.Flags().Lookup(name); flag.Changed && (flag.Value.String() == "" || name == "state" && len(f.states) == 0) {
			return nil, usageError("--%s is empty", name)
		}
	}
	if f.command.Flags().Changed("since") && f.since <= 0 {
		return nil, usageError("--since must be more than 0")
	}
	request := &api.ListJobsRequest{User: f.user, Queue: f.queue, Name: f.name, Schedule: f.schedule, FoldSteps: true}
	if f.since > 0 {
		request.SubmittedAfter = timestamppb.New(time.Now().Add(-f.since))
	}
	for _, text := range f.states {
		name := strings.ToUpper(strings.TrimSpace(text))
		if name == "WAITING" || name == "PENDING" {
			name = "PREP"
		}
		if api.Job_State_value[name] == 0 {
			return nil, usageError("--state: %q is not a state; choose from %s", text, strings.Join(jobStates, ", "))
		}
		request.States = append(request.States, api.Job_State(api.Job_State_value[name]))
	}
	return request, nil
}

// jobSet is the jobs that have ended, or those that have not, by its word in messages.
type jobSet string

const endedJobs, unfinishedJobs jobSet = "ended", "unfinished"

// narrow returns a request for only the jobs in the set, or nil if none can match.
func (s jobSet) narrow(request *api.ListJobsRequest) *api.ListJobsRequest {
	narrow := proto.CloneOf(request)
	if len(narrow.States) == 0 {
		narrow.States = []api.Job_State{api.Job_PREP, api.Job_RUNNING, api.Job_SUCCEEDED, api.Job_FAILED, api.Job_KILLED}
	}
	narrow.States = slices.DeleteFunc(narrow.States, func(state api.Job_State) bool { return state.Ended() != (s == endedJobs) })
	if len(narrow.States) == 0 {
		return nil
	}
	return narrow
}

// collectJobs returns up to limit jobs, or all if that is 0, and whether there are more.
func collectJobs(ctx context.Context, c *client.Client, request *api.ListJobsRequest, limit int) (jobs []*api.Job, more bool, err error) {
	if request == nil {
		return nil, false, nil
	}
	request.PageSize = 1000
	if limit > 0 {
		request.PageSize = int32(min(limit+1, 1000)) // one more shows whether there are more
	}
	for job, err := range c.Jobs(ctx, request) {
		if err != nil || limit > 0 && len(jobs) == limit {
			return jobs, err == nil, err
		}
		// A server of cluster version 1 passes over this filter, and a kill must not widen for that.
		if request.Schedule == "" || request.Schedule == job.GetScheduledBy().GetSchedule() {
			jobs = append(jobs, job)
		}
	}
	return jobs, false, nil
}

// currentJobs returns the unfinished jobs and the latest that have ended, newest first.
func currentJobs(ctx context.Context, c *client.Client, request *api.ListJobsRequest) ([]*api.Job, bool, error) {
	unfinished, moreUnfinished, err := collectJobs(ctx, c, unfinishedJobs.narrow(request), listedUnfinished)
	if err != nil {
		return nil, false, err
	}
	ended, moreEnded, err := collectJobs(ctx, c, endedJobs.narrow(request), listedEnded)
	// A job that ended between the two lists is in both, and the later sight of it is kept.
	jobs := slices.Concat(ended, unfinished)
	slices.SortStableFunc(jobs, func(a, b *api.Job) int { return int(sequenceOf(b) - sequenceOf(a)) })
	return slices.CompactFunc(jobs, func(a, b *api.Job) bool { return a.GetId() == b.GetId() }), moreUnfinished || moreEnded, err
}

func sequenceOf(job *api.Job) int64 {
	id, _ := ids.ParseJob(job.GetId())
	return int64(id.Seq)
}

func (a *app) jobListCommand() *cobra.Command {
	var (
		all, quiet, stale, steps bool
		limit                    uint16
	)
	command := &cobra.Command{
		Use:        "list",
		Aliases:    []string{"ls"},
		Short:      "List unfinished and recent jobs, newest first",
		Example:    "  jobtracker job list\n  jobtracker job list --state failed --since 1d\n  jobtracker job list --all --json",
		Args:       arguments(0, 0),
		SuggestFor: []string{"ps", "squeue"},
	}
	command.Flags().BoolVarP(&all, "all", "a", false, "every job that is kept")
	filter := a.addJobFilter(command)
	command.Flags().Uint16VarP(&limit, "limit", "n", 0, "the newest `N` jobs")
	command.Flags().BoolVarP(&quiet, "quiet", "q", false, "print IDs alone")
	command.Flags().BoolVar(&steps, "steps", false, "also the steps of the workflows that are listed")
	staleFlag(command, &stale)
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, _ []string) error {
		request, err := filter.request()
		if err != nil {
			return err
		}
		if command.Flags().Changed("limit") && limit == 0 {
			return usageError("--limit must be more than 0; --all lists every job")
		}
		request.Stale, request.FoldSteps = stale, !steps
		var (
			jobs []*api.Job
			more bool
		)
		if all || limit > 0 {
			jobs, _, err = collectJobs(ctx, c, request, int(limit))
		} else {
			jobs, more, err = currentJobs(ctx, c, request)
		}
		switch {
		case err != nil:
			return suggestQueue(ctx, c, request.Queue, err)
		case quiet && !a.json:
			table := terminal.NewTable()
			for _, job := range jobs {
				table.Row(job.GetId())
			}
			err = table.Print(a.stdout)
		case filter.given():
			err = a.printJobs(jobs, "no job matches")
		default:
			err = a.printJobs(jobs, "no jobs yet; try 'jobtracker run -- echo hello'")
		}
		if more {
			a.notef("older jobs are left out; --all lists every one")
		}
		return err
	})
}

func staleFlag(command *cobra.Command, stale *bool) {
	command.Flags().BoolVar(stale, "stale", false, "answer from one server's own copy, which needs no quorum and may be behind")
}

func (a *app) printJobs(jobs []*api.Job, ifNone string) error {
	switch {
	case a.json:
		return writeJSONRows(a.stdout, jobs)
	case len(jobs) == 0:
		a.notef("%s", ifNone)
		return nil
	}
	return jobTable(jobs).Print(a.stdout)
}

func jobTable(jobs []*api.Job) *terminal.Table {
	table := terminal.NewTable("ID", "NAME", "USER", "QUEUE", "STATE", "PROGRESS", "SUBMITTED", "TIME", "INFO")
	for _, job := range jobs {
		table.Row(job.GetId(), terminal.Fit(terminal.Line(job.GetName()), nameColumns), job.GetUser(), job.GetQueue(), jobStateCell(job),
			describeProgress(job), ago(job.GetSubmitTime()), elapsed(job.GetStartTime(), job.GetFinishTime()), jobInfo(job))
	}
	return table
}
