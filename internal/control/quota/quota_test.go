package quota_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/quota"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

// snapshots stands for a log that is compacted whenever that is asked for, unless it is stuck.
type snapshots struct {
	count uint64
	stuck bool
}

func (s *snapshots) LastSnapshot() uint64 { return s.count }

func (s *snapshots) SnapshotSoon() {
	if !s.stuck {
		s.count++
	}
}

type leader struct {
	*World
	limiter *quota.Limiter
	log     *snapshots
}

var small = quota.Room{Disk: 16 << 20, DiskSize: 16 << 20, Memory: 1 << 30}

func newLeader(t *testing.T, version uint32) *leader {
	l := &leader{World: NewAt(t, version), log: &snapshots{}}
	settings := &statepb.Settings{RetainMillis: 86_400_000, RetainJobs: 100_000, RetainBytes: small.History(), MaxUnfinishedJobs: 1_000_000}
	l.Do(&statepb.Configure{Settings: settings})
	l.limiter = quota.New(l.Machine, l.log, settings, small)
	return l
}

// call admits and applies a command as a server would, repeating it once if the log was full.
func (l *leader) call(kind proto.Message, requestID string) *api.Error {
	for tries := 0; ; tries++ {
		command := l.Command(kind)
		command.RequestId = requestID
		claim, refusal := l.limiter.Admit(command)
		if refusal == nil {
			defer claim.Release()
			return fsm.FirstRefusal(l.Apply(command)[0])
		} else if tries > 0 {
			return refusal
		}
	}
}

func (l *leader) job(change func(*statepb.Submission)) proto.Message {
	submission := l.Submission(&api.JobSpec{})
	change(submission)
	return Batch(submission)
}

func (l *leader) killAll() {
	for job := range l.View().JobsBefore(1<<62, "") {
		l.Do(&api.KillJobsRequest{Ids: []string{fsm.JobID(job).String()}})
		l.Do(&api.DeleteJobsRequest{Ids: []string{fsm.JobID(job).String()}})
	}
}

func TestNoUserCanUseUpAPool(t *testing.T) {
	large := strings.Repeat("x", 2000)
	for pool, once := range map[string]func(l *leader, n int) *api.Error{
		"jobs": func(l *leader, _ int) *api.Error {
			return l.call(l.job(func(s *statepb.Submission) { s.Spec.Env = map[string]string{"A": large} }), "")
		},
		"staged files and results": func(l *leader, n int) *api.Error {
			return l.call(&api.LeaseFileRequest{Sha256: fmt.Sprintf("%064x", n), SizeBytes: 100_000}, "")
		},
		"reserved job IDs": func(l *leader, _ int) *api.Error { return l.call(&statepb.Reserve{}, "") },
		"recent changes":   func(l *leader, n int) *api.Error { return l.call(&statepb.Tick{}, fmt.Sprintf("%0128d", n)) },
		"keys": func(l *leader, n int) *api.Error {
			defer l.killAll()
			return l.call(l.job(func(s *statepb.Submission) { s.Key = fmt.Sprintf("%0256d", n) }), "")
		},
		"undelivered webhooks and archive entries": func(l *leader, _ int) *api.Error {
			defer l.killAll()
			return l.call(l.job(func(s *statepb.Submission) { s.Spec.WebhookUrl = large }), "")
		},
	} {
		for _, version := range []uint32{1, 2} {
			l := newLeader(t, version)
			var refusal *api.Error
			n := 0
			for ; refusal == nil && n < 10_000; n++ {
				refusal = once(l, n)
			}
			if message := refusal.GetMessage(); n < 10 || !strings.HasPrefix(message, "user etl has ") || !strings.Contains(message, " of "+pool+", and ") {
				t.Errorf("%s, at version %d: call %d got %v", pool, version, n, refusal)
			}
			l.As("analyst")
			if refusal := once(l, n); refusal != nil {
				t.Errorf("%s, at version %d: another user got %v", pool, version, refusal)
			}
		}
	}
}

func TestCommandsOnTheirWayCount(t *testing.T) {
	l := newLeader(t, 2)
	var claims []*quota.Claim
	for n := range 100 {
		if claim, refusal := l.limiter.Admit(l.Command(&api.LeaseFileRequest{Sha256: fmt.Sprintf("%064x", n), SizeBytes: 1 << 20})); refusal == nil {
			claims = append(claims, claim)
		}
	}
	if len(claims) != 5 {
		t.Errorf("%d MiB were admitted to a store of 7", len(claims))
	}
	claims[0].Release()
	if refusal := l.call(&api.LeaseFileRequest{Sha256: strings.Repeat("f", 64), SizeBytes: 1 << 20}, ""); refusal != nil {
		t.Error(refusal)
	}
}

func TestARepeatIsAnsweredWhenTheShareIsFull(t *testing.T) {
	l := newLeader(t, 2)
	keyed, plain := l.job(func(s *statepb.Submission) { s.Key = "nightly" }), l.job(func(*statepb.Submission) {})
	l.call(keyed, "")
	l.call(plain, "first")
	batch := Batch(slices.Repeat(plain.(*statepb.Submit).Jobs, 1000)...)
	for l.call(batch, "") == nil {
	}
	if refusal := l.call(plain, "second"); refusal.GetReason() != api.Error_LIMIT_REACHED {
		t.Errorf("a new job got %v", refusal)
	}
	if a, b := l.call(keyed, ""), l.call(plain, "first"); a != nil || b != nil {
		t.Errorf("repeats got %v and %v", a, b)
	}
}

func TestAnAdminsKillGetsThroughALogThatIsFull(t *testing.T) {
	l := newLeader(t, 2)
	l.log.stuck = true
	kill := &api.KillJobsRequest{Ids: []string{l.ID(l.Submit(&api.JobSpec{}))}, Reason: strings.Repeat("x", 1000)}
	var refusal *api.Error
	for refusal == nil {
		refusal = l.call(kill, "")
	}
	if refusal.Reason != api.Error_OVERLOADED || !strings.Contains(refusal.Message, "too full for a snapshot") {
		t.Errorf("got %v", refusal)
	}
	l.Caller.Admin = true
	if refusal := l.call(kill, "id"); refusal != nil {
		t.Error(refusal)
	}
}

func TestANewcomerGetsInAfterTheDiskHasShrunk(t *testing.T) {
	l := newLeader(t, 2)
	l.call(&api.LeaseFileRequest{Sha256: strings.Repeat("a", 64), SizeBytes: 5 << 20}, "")
	l.limiter.SetRoom(quota.Room{Disk: 8 << 20, DiskSize: 16 << 20, Memory: 1 << 30})
	if l.As("analyst"); l.call(&api.LeaseFileRequest{Sha256: strings.Repeat("b", 64), SizeBytes: 100}, "") != nil {
		t.Error("a small file was refused")
	}
}

func TestAUserChangesOneHugeJobAtATime(t *testing.T) {
	l := newLeader(t, 2)
	l.AddNodes(CPUs(30_000), "n1")
	huge, tiny := l.ID(l.Submit(&api.JobSpec{Array: Tasks(21_000)})), l.ID(l.Submit(&api.JobSpec{}))
	l.Schedule()
	admit := func(id string) (*quota.Claim, *api.Error) {
		return l.limiter.Admit(l.Command(&api.KillJobsRequest{Ids: []string{id}}))
	}
	synctest.Test(t, func(t *testing.T) {
		first, _ := admit(huge)
		time.Sleep(time.Second)
		_, meanwhile := admit(huge)
		_, other := admit(tiny)
		first.Release()
		_, justAfter := admit(huge)
		time.Sleep(4 * time.Second)
		if _, later := admit(huge); meanwhile.GetReason() != api.Error_OVERLOADED || justAfter == nil || other != nil || later != nil {
			t.Errorf("got %v, %v, %v and %v", meanwhile, other, justAfter, later)
		}
	})
}

func TestOneFullDiskOfThreeDoesNotShrinkTheLimitsButASmallOneDoes(t *testing.T) {
	large := quota.Room{Disk: 900, DiskSize: 1000, Memory: 500}
	full, tiny := quota.Room{Disk: 10, DiskSize: 1000, Memory: 500}, quota.Room{Disk: 90, DiskSize: 100, Memory: 50}
	for want, servers := range map[quota.Room][]quota.Room{large: {full, large, large}, full: {full, large, full}, {Disk: 100, DiskSize: 100, Memory: 50}: {large, tiny, large}} {
		if got := quota.Common(servers); got != want {
			t.Errorf("%v gives %v", servers, got)
		}
	}
}
