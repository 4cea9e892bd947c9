// Package quota keeps each user to their share of the servers: of the state, the log and the store of files.
//
// The state machine counts what users hold, and the leader asks a Limiter before it proposes a user's command.
// So a flood is refused before it reaches the log, the limits can follow the servers' disks from second to
// second, and they hold at any cluster version.
package quota

import (
	"context"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
)

// Log is the part of Raft that a Limiter watches.
type Log interface {
	// LastSnapshot returns a number that changes with each snapshot.
	LastSnapshot() uint64
	// SnapshotSoon asks for one, and does not wait.
	SnapshotSoon()
}

// Limiter admits commands. It is safe for concurrent use.
type Limiter struct {
	machine  *fsm.Machine
	log      Log
	settings *statepb.Settings

	// mu makes a check and its claim one step, so that two commands cannot both take the last room.
	mu      sync.Mutex
	room    Room
	pools   *Pools
	logPool share.Pool
	// pending is what admitted commands will add to the state, until it shows them.
	pending [fsm.Pools]share.Usage
	// written is what users have added to the log since a snapshot.
	written       *share.Usage
	lastSnapshot  uint64
	cooldownUntil map[string]time.Time
	uploads       map[*upload]struct{}
	// leasing counts the claims for each file that is being leased for the first time. Together they count it once.
	leasing map[upload]int
}

// New returns a limiter for a server that knows only its own room yet.
func New(machine *fsm.Machine, log Log, settings *statepb.Settings, room Room) *Limiter {
	l := &Limiter{
		machine: machine, log: log, settings: settings, written: &share.Usage{},
		cooldownUntil: map[string]time.Time{}, uploads: map[*upload]struct{}{}, leasing: map[upload]int{},
	}
	l.SetRoom(room)
	return l
}

// SetRoom changes the limits.
func (l *Limiter) SetRoom(room Room) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.room, l.pools, l.logPool = room, PoolsOf(room, l.settings), logPool(room)
}

// Room returns what the limits follow from.
func (l *Limiter) Room() Room {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.room
}

// Limits returns the limits as they are now.
func (l *Limiter) Limits() *Pools {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pools
}

// Claim is the room that one command has been given. Release it once the command is applied, or has failed.
type Claim struct {
	limiter *Limiter
	view    *fsm.View
	user    string
	taken   fsm.Consumption
	// leased is its entry in leasing, if it has one.
	leased *upload
	// heavySince is set for a command that keeps the state machine busy.
	heavySince time.Time
}

// Admit claims room for a user's command, or refuses it. Of a batch it refuses single jobs, by
// putting the refusal in their place. An admin's kill, and all else of theirs that adds no job or file, is never refused.
func (l *Limiter) Admit(command *statepb.Command) (*Claim, *api.Error) {
	// Weighed before the lock is taken, since a spec may be large.
	weights := make([]int64, len(command.GetSubmit().GetJobs()))
	for i, submission := range command.GetSubmit().GetJobs() {
		weights[i] = fsm.WeighSubmission(submission)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	// Under the lock, so that a claim that is no longer pending is in this view.
	view := l.machine.View()
	claim := &Claim{limiter: l, view: view, user: payer(view, command)}
	var refusal *api.Error
	// A repeat gets the first answer, and adds nothing to the state.
	if !view.KnowsRequest(command.Caller.GetUser(), command.RequestId) {
		refusal = claim.takeFor(command, weights)
	}
	if refusal == nil && !exempt(command) {
		refusal = l.write(claim.user, int64(proto.Size(command)))
	}
	if refusal != nil {
		claim.release()
		return nil, refusal
	}
	return claim, nil
}

func exempt(command *statepb.Command) bool {
	return command.Caller.GetAdmin() && command.GetSubmit() == nil
}

// Commit is for what the leader proposes in a user's name. A refusal is in the result, as the state machine's is.
func (l *Limiter) Commit(ctx context.Context, command *statepb.Command, commit func(context.Context, *statepb.Command) (*statepb.Result, error)) (*statepb.Result, error) {
	claim, refusal := l.Admit(command)
	if refusal != nil {
		return &statepb.Result{Error: refusal}, nil
	}
	defer claim.Release()
	return commit(ctx, command)
}

// payer returns the user whose share a command takes: for an application's master or a schedule, its owner.
func payer(view *fsm.View, command *statepb.Command) string {
	if put := command.GetPutSchedule(); put != nil {
		return put.User
	} else if s := view.Schedule(command.GetRunSchedule().GetId()); s != nil {
		return s.User
	}
	if allocate := command.GetAllocate(); allocate != nil {
		if job, _, err := view.FindMaster(allocate.AttemptId); err == nil {
			return job.Profile.User
		}
	}
	return command.Caller.GetUser()
}

// resultBytes is about what is remembered of each job's part in a call, until the state shows how much it is.
const resultBytes = 64

func jobsNamed(command *statepb.Command) int64 {
	return int64(len(command.GetSubmit().GetJobs()) + len(command.GetKill().GetIds()) + len(command.GetDeleteJobs().GetIds()))
}

func (c *Claim) takeFor(command *statepb.Command, weights []int64) *api.Error {
	if command.RequestId != "" && !exempt(command) {
		if err := c.take(fsm.Requests, share.One(fsm.WeighKey(command.RequestId)+resultBytes*jobsNamed(command))); err != nil {
			return tryAgain(err, time.Second)
		}
	}
	if !exempt(command) && isHeavy(c.view, command) {
		if refusal := c.beginHeavyWork(); refusal != nil {
			return refusal
		}
	}
	var err error
	switch kind := command.Kind.(type) {
	case *statepb.Command_Submit:
		for i, submission := range kind.Submit.Jobs {
			if err := c.takeJob(submission, weights[i]); err != nil {
				kind.Submit.Jobs[i] = fsm.Refused(submission, limitReached(err))
			}
		}
	case *statepb.Command_Kill:
		// Each job keeps the reason.
		if bytes := fsm.WeighLongText(kind.Kill.Reason) * jobsNamed(command); bytes > 0 && !exempt(command) {
			if err = c.take(fsm.Jobs, share.Amount{Bytes: bytes}); err != nil {
				err = fmt.Errorf("give a shorter reason: %w", err)
			}
		}
	case *statepb.Command_Retry:
		job, _ := c.view.FindJob(kind.Retry.Id, c.user)
		if err = c.checkDeliveries(job.GetProfile().GetSpec()); err == nil {
			err = c.take(fsm.Jobs, share.Amount{Items: c.view.RetriedJobs(job, kind.Retry.Dependents)})
		}
	case *statepb.Command_PutSchedule:
		err = c.takeSchedule(kind.PutSchedule)
	case *statepb.Command_RunSchedule:
		err = c.takeRuns(kind.RunSchedule.Id, 1)
	case *statepb.Command_AdvanceSchedule:
		// The slots go on record all the same, with the reason.
		if err := c.takeRuns(kind.AdvanceSchedule.Id, int64(len(kind.AdvanceSchedule.ScheduledAt))); err != nil {
			kind.AdvanceSchedule.Refusal = err.Error()
		}
	case *statepb.Command_Reserve:
		err = c.take(fsm.ReservedIDs, share.One(fsm.WeighKey("")))
	case *statepb.Command_LeaseFile:
		// The state machine has better words for a size that is never allowed.
		if lease := kind.LeaseFile; lease.SizeBytes <= fsm.MaxFileBytes && fsm.RefOf(c.view.File(lease.Sha256), c.user) == nil {
			err = c.takeLease(upload{c.user, lease.Sha256, lease.SizeBytes})
		}
	case *statepb.Command_Allocate:
		// A master that only releases or confirms must get through, or its containers could never end.
		if allocate := kind.Allocate; len(allocate.Asks)+len(allocate.AvoidNodes) > 0 {
			err = c.take(fsm.Jobs, share.Amount{Bytes: int64(proto.Size(allocate))})
		}
	}
	if err != nil {
		return limitReached(err)
	}
	return nil
}

// takeJob takes all that a new job needs, or nothing.
func (c *Claim) takeJob(s *statepb.Submission, weight int64) error {
	if s.Refusal != nil || c.view.IsRepeat(c.user, s) {
		return nil
	}
	if err := c.checkDeliveriesOf(s); err != nil {
		return err
	}
	jobs := share.Amount{Items: fsm.CountJobs(s), Bytes: weight}
	if err := c.check(fsm.Jobs, jobs); err != nil {
		return err
	}
	if s.Key != "" {
		if err := c.take(fsm.Keys, share.One(fsm.WeighKey(s.Key))); err != nil {
			return err
		}
	}
	c.add(fsm.Jobs, jobs)
	return nil
}

// checkDeliveriesOf is checkDeliveries for a job and its steps.
func (c *Claim) checkDeliveriesOf(s *statepb.Submission) error {
	for _, step := range s.Steps {
		if step.Job.Spec.WebhookUrl != "" {
			return c.checkDeliveries(step.Job.Spec)
		}
	}
	return c.checkDeliveries(s.Spec)
}

// checkDeliveries refuses a user whose earlier ones are not getting through, since each end of a job makes another.
func (c *Claim) checkDeliveries(spec *api.JobSpec) error {
	if spec.GetWebhookUrl() == "" && !c.limiter.settings.GetArchive() {
		return nil
	}
	return c.check(fsm.Deliveries, share.One(1))
}

func (c *Claim) check(pool fsm.Pool, more share.Amount) error {
	own, total := c.view.Consumed(c.user, pool)
	ownPending, allPending := c.limiter.pending[pool].Held(c.user)
	if pool == fsm.Files {
		ownUnleased, allUnleased := c.unleasedUploads()
		// The user's own logs make way.
		logs, _ := c.view.Consumed(c.user, fsm.Logs)
		own, total = own.Plus(ownUnleased).Minus(logs), total.Plus(allUnleased).Minus(logs)
	}
	return admit(c.limiter.pools[pool], c.user, own.Plus(ownPending), total.Plus(allPending), more)
}

func (c *Claim) add(pool fsm.Pool, more share.Amount) {
	c.limiter.pending[pool].Add(c.user, more)
	c.taken[pool] = c.taken[pool].Plus(more)
}

func (c *Claim) take(pool fsm.Pool, more share.Amount) error {
	err := c.check(pool, more)
	if err == nil {
		c.add(pool, more)
	}
	return err
}

// Release ends a claim.
func (c *Claim) Release() {
	c.limiter.mu.Lock()
	defer c.limiter.mu.Unlock()
	c.release()
}

func (c *Claim) release() {
	c.endHeavyWork()
	c.releaseLease()
	for pool, taken := range c.taken {
		if taken != (share.Amount{}) {
			c.limiter.pending[pool].Release(c.user, taken)
		}
	}
}

// write counts a command against its user's share of the log, which only a snapshot frees.
func (l *Limiter) write(user string, bytes int64) *api.Error {
	if snapshot := l.log.LastSnapshot(); snapshot != l.lastSnapshot {
		l.lastSnapshot, l.written = snapshot, &share.Usage{}
	}
	more := share.Amount{Bytes: bytes}
	own, total := l.written.Held(user)
	if err := admit(l.logPool, user, own, total, more); err != nil {
		// No snapshot would make room for this one.
		if own == (share.Amount{}) && l.logPool.Admit(user, own, own, more) != nil {
			return limitReached(err)
		}
		l.log.SnapshotSoon()
		return tryAgain(err, 100*time.Millisecond)
	}
	l.written.Add(user, more)
	return nil
}

func limitReached(err error) *api.Error {
	return &api.Error{Reason: api.Error_LIMIT_REACHED, Message: err.Error()}
}

func tryAgain(err error, after time.Duration) *api.Error {
	return &api.Error{Reason: api.Error_OVERLOADED, Message: err.Error(), RetryAfter: durationpb.New(after)}
}
