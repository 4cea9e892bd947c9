// Package history is the record of one chaos run: what clients asked and were told, which faults struck,
// what tasks wrote about themselves, and how the cluster ended up. It holds no opinion. The judge and the
// report read nothing else, so a saved history gives the same verdict anywhere.
package history

import (
	"time"

	"example.com/jobtracker/api"
)

// Format is the version of the saved form. The judge of format 1 would take steps and runs of schedules for faults.
const Format = 2

// Time is how long after the run's start something happened, on the machine's monotonic clock.
type Time = time.Duration

// History is one run.
type History struct {
	Format int   `json:"format"`
	Setup  Setup `json:"setup"`
	// Plans has what each job should do, by the job's name, which is unique.
	Plans     map[string]Plan `json:"plans"`
	Schedules []Schedule      `json:"schedules"`
	Ops       []Op            `json:"ops"`
	// Unauthenticated are the calls that were made with no good credential.
	Unauthenticated []Op      `json:"knocks"`
	Faults          []Fault   `json:"faults"`
	Roles           []Role    `json:"roles"`
	Hashes          []Hash    `json:"hashes"`
	Watchers        []Watcher `json:"watchers"`
	Runs            []Run     `json:"runs"`
	Crashes         []Crash   `json:"crashes"`
	// MasterCalls are what applications' masters asked and were told.
	MasterCalls []MasterCall `json:"master_calls"`
	// Prints are tasks' own account of their logs. Reads and Pipes are what came of their work under faults.
	Prints []Print `json:"prints"`
	Reads  Reads   `json:"reads"`
	Pipes  []Pipe  `json:"pipes"`
	// Stalls are the times for which the harness itself got no processor.
	Stalls []Span `json:"stalls"`
	// Healed is when the last fault was over.
	Healed Time  `json:"healed"`
	Final  Final `json:"final"`
	// Loss is unset if the run did not get that far.
	Loss *Loss `json:"loss,omitempty"`
}

// Setup describes the cluster and the run.
type Setup struct {
	Seed     uint64        `json:"seed"`
	Started  time.Time     `json:"started"`
	Version  string        `json:"version"`
	Duration time.Duration `json:"duration"`
	Servers  []string      `json:"servers"`
	Nodes    []string      `json:"nodes"`
	NodeCPUs float64       `json:"node_cpus"`
	// NodeGrace is how long a node may be silent before it is lost.
	NodeGrace time.Duration `json:"node_grace"`
	// SettleLimit is how long after Healed every job must have ended.
	SettleLimit time.Duration `json:"settle_limit"`
}

// Span is a stretch of time.
type Span struct {
	Start Time `json:"start"`
	End   Time `json:"end"`
}

// Plan is a job as it was submitted, and what should become of it.
type Plan struct {
	Queue    string       `json:"queue"`
	Priority api.Priority `json:"priority"`
	Held     bool         `json:"held,omitempty"`
	// Tasks counts a command's tasks, or the maps of a MapReduce job.
	Tasks       int64   `json:"tasks"`
	CPUs        float64 `json:"cpus"`
	MaxParallel int64   `json:"max_parallel,omitempty"`
	Retries     int32   `json:"retries,omitempty"`
	NoRerun     bool    `json:"no_rerun,omitempty"`
	// ContainerCPUs is set only for an application, whose CPUs are its master's.
	ContainerCPUs float64 `json:"container_cpus,omitempty"`
	// Overruns says that its task is meant to pass its time limit.
	Overruns bool `json:"overruns,omitempty"`
	// After names the job that it waits for.
	After     string                   `json:"after,omitempty"`
	Condition api.Dependency_Condition `json:"condition,omitempty"`
	// Answer is the digest of a MapReduce job's right output, and is empty for a command.
	Answer string `json:"answer,omitempty"`
	// Counters is what a MapReduce job's winners count, and Files what each attempt of a command leaves.
	Counters map[string]int64 `json:"counters,omitempty"`
	Files    []PlannedFile    `json:"files,omitempty"`
	// Ships says that it comes with a file.
	Ships bool `json:"ships,omitempty"`
	// Schedule names the one that makes the job, or the workflow of a step.
	Schedule string `json:"schedule,omitempty"`
	// Steps has a workflow's, each after those that it needs. A step's job is named by StepName.
	Steps []string `json:"steps,omitempty"`
	// Workflow names that of a step.
	Workflow string `json:"workflow,omitempty"`
	Needs    []Need `json:"needs,omitempty"`
	// Array says that its tasks have indexes. Items is the output, of its first need, that gives them their items.
	Array bool   `json:"array,omitempty"`
	Items string `json:"items,omitempty"`
	// Expect is how the job ends if nobody kills it. It is unset if that depends on timing.
	Expect api.Job_State `json:"expect,omitempty"`
}

// Need is what a step asks of another.
type Need struct {
	Step      string                   `json:"step"`
	Condition api.Dependency_Condition `json:"condition,omitempty"`
}

// StepName returns the name of a step's job.
func StepName(workflow, step string) string { return workflow + "/" + step }

// Kind is what a call does.
type Kind string

// The calls that clients make.
const (
	Submit      Kind = "submit"
	Read        Kind = "read"
	Kill        Kind = "kill"
	Update      Kind = "update"
	Retry       Kind = "retry"
	ApplyQueues Kind = "apply-queues"
	ReadQueues  Kind = "read-queues"
	ReadStatus  Kind = "read-status"
	Drain       Kind = "drain"
	Resume      Kind = "resume"

	PauseSchedule  Kind = "pause-schedule"
	ResumeSchedule Kind = "resume-schedule"
	RunSchedule    Kind = "run-schedule"
	Backfill       Kind = "backfill"
)

// Outcome is the class of a call's answer.
type Outcome string

// After Refused or TryAgain the cluster has promised that nothing changed.
const (
	OK       Outcome = "ok"
	Refused  Outcome = "refused"
	TryAgain Outcome = "try-again"
	Unknown  Outcome = "unknown"
)

// Op is one call of the SDK, with all its tries.
type Op struct {
	Client  string           `json:"client"`
	Kind    Kind             `json:"kind"`
	Call    Time             `json:"call"`
	Return  Time             `json:"return"`
	Outcome Outcome          `json:"outcome"`
	Reason  api.Error_Reason `json:"reason,omitempty"`
	Error   string           `json:"error,omitempty"`

	// Job, Node or Schedule names what the call is about.
	Job      string `json:"job,omitempty"`
	Node     string `json:"node,omitempty"`
	Schedule string `json:"schedule,omitempty"`
	// Slots is what a backfill asked for.
	Slots SlotRange `json:"slots,omitzero"`
	// ID answers a submission or a manual run, and Duplicate the former. Reserved says that the caller brought the ID.
	ID        string `json:"id,omitempty"`
	Duplicate bool   `json:"duplicate,omitempty"`
	Reserved  bool   `json:"reserved,omitempty"`
	// Change is what an update asked for.
	Change *Change `json:"change,omitempty"`
	// Seen is what a read found. A kill learns only the state.
	Seen *JobView `json:"seen,omitempty"`
	// Queues is what was applied or read.
	Queues *Queues `json:"queues,omitempty"`
	Status *Status `json:"status,omitempty"`
}

// Possible reports whether the call may have changed something.
func (op *Op) Possible() bool { return op.Outcome == OK || op.Outcome == Unknown }

// Change holds the fields that an update sets.
type Change struct {
	Priority api.Priority `json:"priority,omitempty"`
	Queue    string       `json:"queue,omitempty"`
	Held     *bool        `json:"held,omitempty"`
}

// JobView is the part of a job that clients can change or race for.
type JobView struct {
	State    api.Job_State `json:"state"`
	Ending   api.Job_State `json:"ending,omitempty"`
	Queue    string        `json:"queue,omitempty"`
	Priority api.Priority  `json:"priority,omitempty"`
	Held     bool          `json:"held,omitempty"`
}

// Queues is one configuration of the queues.
type Queues struct {
	// Version is unique, and 0 before the first is applied.
	Version int64              `json:"version"`
	MaxCPUs map[string]float64 `json:"max_cpus,omitempty"`
	// Preemptible lists the queues whose tasks may be stopped for another's guarantee.
	Preemptible []string `json:"preemptible,omitempty"`
}

// Status is the cluster's own account of itself.
type Status struct {
	Submissions int64  `json:"submissions"`
	Accepted    int64  `json:"accepted"`
	LastEvent   uint64 `json:"last_event"`
	// UsedCPUs and NodeStates are by node.
	UsedCPUs   map[string]float64 `json:"used_cpus"`
	NodeStates map[string]string  `json:"node_states"`
}

// Effect says whether a fault was shown to bite.
type Effect string

// Only an Applied fault has tested anything.
const (
	Applied  Effect = "applied"
	NoEffect Effect = "no-effect"
	Skipped  Effect = "skipped"
)

// Fault is one step of the plan, as it went.
type Fault struct {
	Kind string `json:"kind"`
	// Class is "process", "network", "disk", "clock" or "raft".
	Class string `json:"class"`
	Span
	Targets []string `json:"targets"`
	Effect  Effect   `json:"effect"`
	// Evidence says how the effect showed, or why there was none.
	Evidence string `json:"evidence"`
	// Silenced lists the nodes that could not be heard from while it lasted, and Harmed those whose tasks
	// or files it destroyed. Hindered lists those that kept in touch but could not start new work.
	Silenced []string `json:"silenced,omitempty"`
	Harmed   []string `json:"harmed,omitempty"`
	Hindered []string `json:"hindered,omitempty"`
	// SparesStore says that all other nodes had the store in reach meanwhile.
	SparesStore bool `json:"spares_store,omitempty"`
	// Failover runs from the loss of a leader to the first submission that another acknowledged.
	Failover time.Duration `json:"failover,omitempty"`
	// Leaderless says that none did for as long as the harness cared to wait, though all the others were voters.
	Leaderless bool `json:"leaderless,omitempty"`
}

// Role is a change in what a server says of itself.
type Role struct {
	At     Time   `json:"at"`
	Server string `json:"server"`
	// State is "leader", "follower" and so on, or "unreachable".
	State string `json:"state"`
	Term  uint64 `json:"term"`
}

// Hash is the hash of one server's state at one index.
type Hash struct {
	At     Time   `json:"at"`
	Server string `json:"server"`
	Index  uint64 `json:"index"`
	Sum    string `json:"sum"`
}

// Watcher is all that one listener heard, from the first event on.
type Watcher struct {
	Name   string  `json:"name"`
	Events []Event `json:"events"`
	// Error is why its stream ended early.
	Error string `json:"error,omitempty"`
}

// Event is one event, comparable with ==.
type Event struct {
	Sequence uint64         `json:"sequence"`
	Type     api.Event_Type `json:"type"`
	Micros   int64          `json:"micros"`
	ID       string         `json:"id"`
	JobView
}

// ExitOnPurpose is the exit status of a task that was told to fail.
const ExitOnPurpose = 3

// Run is the life of one process of a task, by its own account.
type Run struct {
	Attempt string `json:"attempt"`
	PID     int    `json:"pid"`
	// Detached marks a child that left its task's session and ignores SIGTERM.
	Detached bool `json:"detached,omitempty"`
	// End is the last time at which it was known to be alive.
	Span
	// Exit is unset if it was killed.
	Exit *int `json:"exit,omitempty"`
	// ScheduledAt is what it saw in JOBTRACKER_SCHEDULED_AT.
	ScheduledAt string `json:"scheduled_at,omitempty"`
	// A step also notes its item, and each file that it found under inputs/.
	Item   string           `json:"item,omitempty"`
	Inputs map[string]Bytes `json:"inputs,omitempty"`
}

// Crash is a member that ended without being asked to.
type Crash struct {
	At     Time   `json:"at"`
	Member string `json:"member"`
	Detail string `json:"detail"`
}

// Final is the cluster after it has had time to settle.
type Final struct {
	At Time `json:"at"`
	// Unsettled lists what was still amiss at the limit.
	Unsettled []string `json:"unsettled,omitempty"`
	// Status is unset if the cluster could not be read, and then so is the rest.
	Status           *Status `json:"status,omitempty"`
	QueueSubmissions int64   `json:"queue_submissions"`
	Jobs             []Job   `json:"jobs"`
	// Slots is by schedule.
	Slots map[string]SlotRecord `json:"slots,omitempty"`
	// Survivors lists the attempts that still had a process.
	Survivors []string `json:"survivors,omitempty"`
}

// Job is the tracker's last word on a job.
type Job struct {
	ID string `json:"id"`
	// Name is its key in Plans. A schedule's runs all have one name, so the ID of each is put before that.
	Name string `json:"name"`
	JobView
	// WorkflowID is set for a step.
	WorkflowID  string      `json:"workflow_id,omitempty"`
	Skipped     bool        `json:"skipped,omitempty"`
	ScheduledBy ScheduledBy `json:"scheduled_by,omitzero"`
	// Why is its diagnostics, or the reason that it waits.
	Why    string  `json:"why,omitempty"`
	Tasks  []Task  `json:"tasks,omitempty"`
	Output *Output `json:"output,omitempty"`
}

// Task is a task that has had an attempt.
type Task struct {
	Stage    string         `json:"stage"`
	Index    int64          `json:"index"`
	State    api.Task_State `json:"state"`
	Attempts []Attempt      `json:"attempts"`
}

// Attempt is one try of a task.
type Attempt struct {
	ID          string              `json:"id"`
	Node        string              `json:"node"`
	Outcome     api.Attempt_Outcome `json:"outcome"`
	Speculative bool                `json:"speculative,omitempty"`
	Why         string              `json:"why,omitempty"`
}

// Output is what a MapReduce job's output folder holds.
type Output struct {
	Success bool `json:"success"`
	// Digest covers the records of all part files, and Authors lists the attempts that signed those files.
	Digest  string   `json:"digest,omitempty"`
	Authors []string `json:"authors,omitempty"`
	Parts   int      `json:"parts"`
}
