package web

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/describe"
)

const (
	tasksPerCall = 1000
	// maxTaskCalls covers the successes of an array whose details the servers keep.
	maxTaskCalls = 10
	// maxDependencies is how many are looked up, at a call each.
	maxDependencies = 20
)

// attempt is an attempt with its task.
type attempt struct {
	*api.Attempt
	// Task is such as "map 7".
	Task, Stage string
	Took        time.Duration
	// Slowness is how many times its stage's median it took, if it is a straggler.
	Slowness float64
}

func (a *attempt) running() bool { return a.Outcome == api.Attempt_RUNNING }

type dependency struct {
	ID, Condition string
	// Job is nil if it has expired or was not looked up.
	Job *api.Job
}

type field struct{ Name, Value string }

type counterGroup struct {
	Name     string
	Counters []*api.Counter
}

type jobPage struct {
	*api.Job
	Work *api.Stage
	// MayRead is for logs and results, which a viewer may read and still not control.
	MayControl, MayRead bool
	Priorities          []api.Priority
	// MayAskSecrets is for the job's owner, and Secrets says that they have asked.
	MayAskSecrets, Secrets bool
	Why                    *api.ExplainJobResponse
	Dependencies           []dependency
	// Workflow is set for a workflow, and Place for a step.
	Workflow *workflowView
	Place    *stepPlace
	// MaySeeSchedule is for the job's owner and for admins.
	MaySeeSchedule bool
	// Partial is set if the job has more attempts than were read.
	Partial bool
	// Unread is why some of those that were read lack their rows.
	Unread      string
	Causes      []*cause
	Timeline    *timeline
	Log         *logView
	ResultList  *resultsView
	Settings    []field
	Env, Hadoop map[string]string
	Groups      []counterGroup
}

// CanRetry is false for a skipped step, which runs again with the step that it was skipped for.
func (p jobPage) CanRetry() bool {
	if p.Workflow != nil && !p.State.Ended() {
		return p.Workflow.HasStopped && p.Ending == api.Job_STATE_UNSPECIFIED
	}
	if p.Place != nil && p.Skipped {
		return false
	}
	return p.State == api.Job_FAILED || p.State == api.Job_KILLED
}

func (v *visit) job() error {
	found, err := v.readJob(v.r.PathValue("id"))
	if err != nil {
		return err
	}
	job := found.Job
	if job.Id != v.r.PathValue("id") {
		return v.redirect(strings.TrimSuffix("/jobs/"+job.Id+"?"+v.r.URL.Query().Encode(), "?"))
	}
	secrets := v.r.URL.Query().Has("secrets")
	if secrets {
		if found, err = call[api.GetJobResponse](v.r.Context(), v, apiconnect.JobServiceGetJobProcedure, &api.GetJobRequest{Id: job.Id, WithSecrets: true}); err != nil {
			return err
		}
		job = found.Job
	}
	p := jobPage{
		Secrets: secrets, MayAskSecrets: v.caller.GetUser() == job.User && v.hasRole(api.Token_USER) && !v.stale,
		Job: job, Work: describe.Work(job), MayRead: found.MayControl, MayControl: found.MayControl && v.hasRole(api.Token_USER),
		MaySeeSchedule: v.caller.GetUser() == job.User || v.hasRole(api.Token_ADMIN),
		Priorities:     []api.Priority{api.Priority_VERY_HIGH, api.Priority_HIGH, api.Priority_NORMAL, api.Priority_LOW, api.Priority_VERY_LOW},
		Settings:       settings(job), Env: job.Spec.GetEnv(), Hadoop: job.Spec.GetStreaming().GetSettings(), Groups: groupCounters(job.Counters),
	}
	if job.SchedulingInfo != "" && !job.State.Ended() {
		if p.Why, err = read[api.ExplainJobResponse](v, apiconnect.JobServiceExplainJobProcedure, &api.ExplainJobRequest{Id: job.Id}); err != nil {
			return err
		}
	}
	if p.Dependencies, err = v.dependencies(job); err != nil {
		return err
	}
	if job.WorkflowId != "" {
		if p.Place, err = v.placeOf(job); err != nil {
			return err
		}
	}
	if len(job.Steps) > 0 {
		p.Workflow, err = v.workflowOf(job)
	} else {
		err = v.addTasks(&p)
	}
	if err != nil {
		return err
	}
	if secrets {
		// With no updates, since each would be another entry in the audit log.
		v.render(http.StatusOK, "job", page{Title: job.Name, Section: "jobs", Body: p})
		return nil
	}
	return v.show("job", job.Name, "jobs", p)
}

// addTasks gives a page all that comes of a job's tasks.
func (v *visit) addTasks(p *jobPage) error {
	attempts, partial, err := v.attempts(p.Job, time.Now(), &p.Unread)
	if err != nil {
		return err
	}
	// An application's containers need not be alike, so a long one says nothing.
	if p.Application == nil {
		markStragglers(attempts)
	}
	p.Partial, p.Causes, p.Timeline, p.Log = partial, groupFailures(attempts), drawTimeline(attempts), v.logOf(p.Job, attempts)
	p.ResultList = v.resultsOf(p.Job, p.MayRead)
	return nil
}

func (v *visit) dependencies(job *api.Job) (all []dependency, err error) {
	verbs := map[api.Dependency_Condition]string{api.Dependency_SUCCESS: "must succeed", api.Dependency_FAILURE: "must fail", api.Dependency_ANY: "must end"}
	for i, after := range job.Spec.GetAfter() {
		var found *api.GetJobResponse
		if i < maxDependencies {
			found, err = v.readJob(after.JobId)
			if err != nil && statusOf(err) != http.StatusNotFound {
				return nil, err
			}
		}
		all = append(all, dependency{after.JobId, verbs[after.Condition], found.GetJob()})
	}
	return all, nil
}

// attempts reads a job's first tasks and, if there are more, those of the rest that run or have failed. They are in order of start.
func (v *visit) attempts(job *api.Job, now time.Time, unread *string) (all []*attempt, partial bool, err error) {
	seen := map[string]bool{}
	list := func(request *api.ListTasksRequest) (next string, err error) {
		request.JobId, request.PageSize = job.Id, tasksPerCall
		found, err := read[api.ListTasksResponse](v, apiconnect.JobServiceListTasksProcedure, request)
		for _, task := range found.GetTasks() {
			*unread = cmp.Or(*unread, task.Incomplete)
			for _, a := range task.Attempts {
				if a.StartTime == nil || seen[a.Id] {
					continue
				}
				seen[a.Id] = true
				end := now
				if a.FinishTime != nil {
					end = a.FinishTime.AsTime()
				}
				all = append(all, &attempt{Attempt: a, Task: taskName(job, task), Stage: task.Stage, Took: max(end.Sub(a.StartTime.AsTime()), 0)})
			}
		}
		return found.GetNextPageToken(), err
	}
	var rest string
	for range maxTaskCalls {
		if rest, err = list(&api.ListTasksRequest{PageToken: rest}); rest == "" {
			break
		}
	}
	// The API ends a page early when it has looked at many tasks, so these too may take several calls.
	for _, filter := range []*api.ListTasksRequest{{WithFailures: true}, {States: []api.Task_State{api.Task_RUNNING}}} {
		filter.PageToken = rest
		for calls, before := 0, len(all); err == nil && filter.PageToken != "" && calls < maxTaskCalls && len(all)-before < tasksPerCall; calls++ {
			filter.PageToken, err = list(filter)
		}
	}
	slices.SortStableFunc(all, func(a, b *attempt) int { return a.StartTime.AsTime().Compare(b.StartTime.AsTime()) })
	return all, rest != "", err
}

func taskName(job *api.Job, task *api.Task) string {
	if job.Kind == "command" || !describe.IsWork(task.Stage) || task.Stage == "master" {
		return task.Stage
	}
	return fmt.Sprintf("%s %d", task.Stage, task.Index)
}

func groupCounters(counters []*api.Counter) (groups []counterGroup) {
	for i, counter := range counters {
		if i == 0 || counter.Group != counters[i-1].Group {
			// Hadoop's own groups are named for Java classes.
			name := counter.Group
			if strings.HasPrefix(name, "org.apache.hadoop.") {
				name = name[strings.LastIndexByte(name, '.')+1:]
			}
			groups = append(groups, counterGroup{Name: name})
		}
		last := &groups[len(groups)-1]
		last.Counters = append(last.Counters, counter)
	}
	return groups
}

func settings(job *api.Job) (all []field) {
	spec := job.Spec
	add := func(name, value string, shown bool) {
		if shown && value != "" {
			all = append(all, field{name, value})
		}
	}
	command := cmp.Or(spec.GetCommand(), spec.GetApplication().GetCommand())
	add("Command", terminal.ShellWords(command.GetArgv()), true)
	add("Folder", command.GetWorkingDir(), true)
	add("Stdout", spec.GetStdoutPath(), true)
	add("Stderr", spec.GetStderrPath(), true)
	add("Type", job.Application.GetType(), true)
	add("Tags", describe.Tags(job), true)
	add("Input", spec.GetStreaming().GetSettings()["mapreduce.input.fileinputformat.inputdir"], true)
	add("Output", spec.GetStreaming().GetSettings()["mapreduce.output.fileoutputformat.outputdir"], true)
	for _, stage := range job.Stages {
		switch stage.Name {
		case "setup", "cleanup", "step":
		case "master":
			add("Master", describe.Resources(stage.Resources), true)
		case "container":
			add("In use", describe.Resources(job.Used), job.Used != nil)
			add("Wanted", describe.Resources(job.Application.GetWanted()), stage.Waiting > 0)
		default:
			add("Each "+stage.Name, describe.Resources(stage.Resources), true)
		}
	}
	add("Constraints", describe.Constraints(spec.GetConstraints()), true)
	var names []string
	for _, file := range spec.GetFiles() {
		names = append(names, file.Name)
	}
	add("Files", strings.Join(names, ", "), true)
	add("Outputs", describe.Outputs(spec), true)
	array := spec.GetArray()
	add("Items from", array.GetInput(), true)
	add("At once", "at most "+plural(array.GetMaxParallel(), "task"), array.GetMaxParallel() > 0)
	add("Stops", "past "+plural(array.GetMaxFailures(), "failed task"), array != nil && array.MaxFailures != nil)
	add("Retries", count(spec.GetRetries()), spec.GetRetries() > 0)
	add("Time limit", duration(spec.GetTimeout()), spec.GetTimeout() != nil)
	add("Kill grace", duration(spec.GetKillGrace()), spec.GetKillGrace() != nil)
	add("Rerun", "never unasked", spec.GetNoRerun())
	add("Webhook", spec.GetWebhookUrl(), true)
	return all
}
