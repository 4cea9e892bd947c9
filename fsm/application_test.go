package fsm_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

// application is a job whose master the test plays.
type application struct {
	*World
	seq    uint64
	master fsm.AttemptKey
	cursor uint64
}

func startApplication(w *World, spec *api.JobSpec) *application {
	a := &application{World: w, seq: w.Submit(Application(spec))}
	a.register()
	return a
}

func (a *application) register() {
	a.T.Helper()
	a.Schedule()
	a.master, a.cursor = a.Live(a.seq)[0], 0
	a.Do(&api.RegisterMasterRequest{AttemptId: a.id()})
}

func (a *application) id() string { return fsm.AttemptID(a.View().Job(a.seq), a.master) }

func (a *application) request(asks ...*api.Ask) *api.AllocateRequest {
	return &api.AllocateRequest{AttemptId: a.id(), Cursor: a.cursor, Asks: asks}
}

func (a *application) ask(asks ...*api.Ask) {
	a.T.Helper()
	a.Do(a.request(asks...))
	a.Schedule()
}

// hear reads the news, as in "+0:big -0 !n1" for a grant, an end and a lost node.
func (a *application) hear(want string) {
	a.T.Helper()
	_, notices, refusal := a.View().NoticesAfter(a.id(), a.cursor)
	var words []string
	for _, notice := range notices {
		switch n := notice.Kind.(type) {
		case *statepb.Master_Notice_Granted:
			words = append(words, fmt.Sprintf("+%d:%s", n.Granted, a.View().Task(a.container(n.Granted).TaskKey).Ask.Id))
		case *statepb.Master_Notice_Ended:
			words = append(words, fmt.Sprint("-", n.Ended))
		case *statepb.Master_Notice_LostNode:
			words = append(words, "!"+n.LostNode)
		}
	}
	if a.cursor += uint64(len(notices)); refusal != nil || strings.Join(words, " ") != want {
		a.T.Fatalf("the news is %q (%v), not %q", words, refusal, want)
	}
	if err := violation(a.View()); err != nil {
		a.T.Fatal(err)
	}
}

func (a *application) container(index int64) fsm.AttemptKey {
	return fsm.AttemptKey{TaskKey: fsm.TaskKey{Job: a.seq, Stage: fsm.ContainerStage, Index: index}, Number: a.master.Number}
}

func explain(w *World, seq uint64) scheduler.Reason {
	return scheduler.NewExplainer(w.Input()).Explain(w.View().Job(seq))
}

func TestAMasterAsksReleasesAndFinishes(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(6), "n1")
	a := startApplication(w, &api.JobSpec{})
	a.ask(&api.Ask{Id: "late", Count: 3, Priority: 20}, &api.Ask{Id: "big", Count: 2, Priority: 10, Resources: CPUs(2)})
	a.hear("+0:big +1:big +2:late")
	if reason := explain(w, a.seq); reason.Limit != "capacity" || w.View().QueueUse("default", "etl").Used.MilliCPU != 6000 {
		t.Errorf("a full node is explained as %v", reason)
	}

	release := a.request()
	release.Release = []int64{0, 99, -1}
	w.Do(release)
	w.End(api.Attempt_KILLED, a.container(0))
	w.End(api.Attempt_EXIT_CODE, a.container(2))
	w.Schedule()
	a.hear("-0 -2 +3:late +4:late")
	if stage := w.Status(a.seq).Stages[fsm.ContainerStage]; stage.Tasks != 5 || stage.Killed != 1 || stage.Failed != 1 || stage.Attempts != 5 {
		t.Errorf("a container that ends is not tried again, but the stage is %v", stage)
	}

	w.Do(&api.FinishApplicationRequest{AttemptId: a.id(), State: api.Job_SUCCEEDED})
	wantRefusal(t, w.Try(&api.KillJobsRequest{Ids: []string{"last"}}), api.Error_WRONG_STATE, "its master has finished it")
	if w.View().Attempt(a.master).Stop != nil || w.View().Attempt(a.container(1)).Stop == nil {
		t.Error("finishing should stop the containers, and let the master exit by itself")
	}
	w.End(api.Attempt_KILLED, a.container(1), a.container(3), a.container(4))
	w.End(api.Attempt_EXIT_CODE, a.master)
	if status := w.Status(a.seq); status.State != api.Job_SUCCEEDED || !w.View().Node("n1").Used.IsZero() {
		t.Errorf("the master's word is the outcome, but the job is %v", status)
	}
}

func TestAnAskThatIsRepeatedGetsNoMore(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(3), "n1")
	a := startApplication(w, &api.JobSpec{})
	for range 3 {
		a.ask(&api.Ask{Id: "a", Count: 3})
	}
	w.AddNodes(CPUs(8), "n2")
	a.ask(&api.Ask{Id: "a", Count: 3})
	a.hear("+0:a +1:a +2:a")
	a.ask(&api.Ask{Id: "a", Count: 1})
	a.hear("+3:a")

	a.ask()
	for _, a.cursor = range []uint64{3, 5} {
		wantRefusal(t, w.Try(a.request()), api.Error_INVALID, "from 4 to 4")
	}
}

func TestAsksThatCouldNeverBeGrantedChangeNothing(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(4), "n1")
	w.Queues(&api.Queue{Name: "default", MaxTask: CPUs(2)})
	a := startApplication(w, &api.JobSpec{})
	good := &api.Ask{Id: "good", Count: 1}
	wantRefusal(t, w.Try(a.request(good, &api.Ask{Count: 1, Resources: CPUs(3)})), api.Error_EXCEEDS_RESOURCES, "each container needs 3 CPUs, but queue default allows a task at most 2")
	wantRefusal(t, w.Try(a.request(good, &api.Ask{Count: 1, Constraints: []*api.Constraint{{Label: "gpu"}}})), api.Error_EXCEEDS_RESOURCES, "no node with gpu")
	wantRefusal(t, w.Try(a.request(good, &api.Ask{Count: -1})), api.Error_INVALID, "count")
	wantRefusal(t, w.Try(a.request(good, &api.Ask{Count: fsm.MaxStageTasks})), api.Error_LIMIT_REACHED, "in its life")
	var many []*api.Ask
	for i := range 1001 {
		many = append(many, &api.Ask{Id: fmt.Sprint(i), Count: 1})
	}
	wantRefusal(t, w.Try(a.request(many...)), api.Error_LIMIT_REACHED, "1001 open asks")
	wantRefusal(t, w.Try(a.request(slices.Repeat([]*api.Ask{good}, 2001)...)), api.Error_TOO_LARGE, "at most 2000 asks")
	wantRefusal(t, w.Try(a.request(&api.Ask{Id: strings.Repeat("a", 257), Count: 1})), api.Error_TOO_LARGE, "256 bytes")
	request := a.request(good)
	request.AvoidNodes = []string{strings.Repeat("n", 257)}
	wantRefusal(t, w.Try(request), api.Error_TOO_LARGE, "256 bytes")
	request.AvoidNodes, request.AllowNodes = nil, make([]string, 2001)
	wantRefusal(t, w.Try(request), api.Error_TOO_LARGE, "as many avoided nodes")
	w.Schedule()
	a.hear("")
}

func TestAMoveHoldsEveryAskToTheNewQueuesLimits(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(4), "n1")
	w.Queues(&api.Queue{Name: "default"}, &api.Queue{Name: "small", MaxTask: CPUs(1)})
	a := startApplication(w, &api.JobSpec{})
	w.Do(a.request(&api.Ask{Id: "first", Count: 1}, &api.Ask{Id: "large", Count: 1, Resources: CPUs(2)}))
	move := &api.UpdateJobRequest{Id: "last", Queue: "small"}
	wantRefusal(t, w.Try(move), api.Error_EXCEEDS_RESOURCES, "each container needs 2 CPUs")
	w.Do(a.request(&api.Ask{Id: "large"}))
	w.Do(move)
}

func TestContainersThatFaultAnywhereTakeOutNoNode(t *testing.T) {
	for _, broken := range [][]string{{"n2"}, {"n2", "n3"}} {
		w := New(t)
		w.AddNodes(CPUs(1), "n1")
		a := startApplication(w, &api.JobSpec{})
		w.AddNodes(CPUs(1), "n2", "n3")
		a.ask(&api.Ask{Id: "a", Count: 100})
		for range 12 {
			w.Advance(1000)
			for _, key := range w.Live(a.seq)[1:] {
				if slices.Contains(broken, w.View().Attempt(key).NodeName) {
					w.End(api.Attempt_NODE_FAULT, key)
				}
			}
			w.Schedule()
		}
		if out := w.View().Node("n2").QuarantineFor("etl") != nil; out != (len(broken) == 1) || w.View().Node("n3").QuarantineFor("etl") != nil {
			t.Errorf("with faults on %v, the nodes are %v and %v", broken, w.View().Node("n2"), w.View().Node("n3"))
		}
	}
}

func TestAMasterIsTriedAgainFromNothing(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(3), "n1")
	a := startApplication(w, &api.JobSpec{Retries: 1})
	a.ask(&api.Ask{Id: "a", Count: 5})
	old, oldID := []fsm.AttemptKey{a.container(0), a.container(1)}, a.id()
	w.End(api.Attempt_SUCCEEDED, a.master)
	wantRefusal(t, w.Try(a.request()), api.Error_WRONG_STATE, "without finishing the application")
	if w.View().Attempt(old[0]).Stop.GetReason() != "its master has ended" {
		t.Fatal("containers outlive their master")
	}

	w.Advance(1000)
	w.Schedule()
	if reason := explain(w, a.seq); !strings.Contains(reason.Summary, "has not registered yet") {
		t.Errorf("got %v", reason)
	}
	a.register()
	wantRefusal(t, w.Try(&api.FinishApplicationRequest{AttemptId: oldID, State: api.Job_SUCCEEDED}), api.Error_WRONG_STATE, "should exit")
	w.End(api.Attempt_KILLED, old...)
	a.ask(&api.Ask{Id: "b", Count: 1})
	a.hear("+2:b")

	w.End(api.Attempt_EXIT_CODE, a.master)
	w.End(api.Attempt_KILLED, a.container(2))
	if status := w.Status(a.seq); status.State != api.Job_FAILED || !strings.HasPrefix(status.Diagnostics, "the master failed 2 times") {
		t.Fatalf("got %v", status)
	}
	w.Do(&api.RetryJobRequest{Id: "last"})
	a.register()
	a.ask(&api.Ask{Id: "c", Count: 1})
	if a.hear("+0:c"); a.master.Number != 2 {
		t.Errorf("the master's attempt is number %d, so IDs could repeat", a.master.Number)
	}
}

func TestAMasterHearsOfLostNodesAndMayAvoidOthers(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1")
	a := startApplication(w, &api.JobSpec{})
	w.AddNodes(CPUs(1), "n2", "n3")
	w.Do(&statepb.RegisterNode{Node: &statepb.NodeInfo{Id: "n4", Name: "n4", Address: "[fd00::4]:8022", Incarnation: 1, Capacity: CPUs(1)}})
	request := a.request(&api.Ask{Id: "a", Count: 3})
	request.AvoidNodes = []string{"n3", "fd00::4"}
	w.Do(request)
	w.Schedule()
	a.hear("+0:a")
	w.Do(&statepb.NodeGone{NodeId: "n2", Incarnation: 1})
	request = a.request()
	request.AllowNodes = []string{"fd00::4"}
	w.Do(request)
	w.Schedule()
	if a.hear("-0 !n2 +1:a"); w.View().Attempt(a.container(1)).NodeName != "n4" {
		t.Error("an avoided node was used")
	}
}

func TestAMasterThatFinishesAndStaysIsStopped(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(1), "n1")
	a := startApplication(w, &api.JobSpec{Retries: 3})
	w.Do(&api.FinishApplicationRequest{AttemptId: a.id(), State: api.Job_FAILED, Diagnostics: "no input"})
	w.Advance(119_000)
	if w.View().Attempt(a.master).Stop != nil {
		t.Fatal("it was stopped early")
	}
	w.Advance(1000)
	w.Run(100, func(fsm.AttemptKey) int64 { return 1 << 40 }, nil)
	if status := w.Status(a.seq); status.State != api.Job_FAILED || status.Diagnostics != "no input" || status.Stages[fsm.MasterStage].Attempts != 1 {
		t.Errorf("got %v", status)
	}
}

func TestMastersLeaveRoomForTheirContainers(t *testing.T) {
	for _, c := range []struct {
		queue   *api.Queue
		masters int
		words   string
	}{
		{&api.Queue{}, 4, "the masters of the cluster use 4 CPUs of the 4 CPUs"},
		{&api.Queue{MasterPercent: 25}, 2, "of the 2 CPUs"},
		{&api.Queue{MasterPercent: 1}, 1, "the masters of the cluster use 1 CPU"},
		{&api.Queue{Max: &api.Share{Percent: 75}}, 3, "the masters of queue default"},
		{&api.Queue{UserMax: &api.Share{Resources: CPUs(4)}}, 2, "the masters of user etl in queue default"},
	} {
		w := New(t)
		w.AddNodes(CPUs(8), "n1")
		c.queue.Name = "default"
		w.Queues(c.queue)
		var last uint64
		for range 10 {
			last = w.Submit(Application(&api.JobSpec{}))
		}
		plain := w.Submit(&api.JobSpec{})
		w.Schedule()
		reason := explain(w, last)
		if live := len(slices.Collect(w.View().Live())); live != c.masters+1 || len(w.Live(plain)) != 1 || reason.Limit != "masters" || !strings.Contains(reason.Summary, c.words) {
			t.Errorf("%v: %d tasks run, and the last waits because %v", c.queue, live, reason)
		}
		if holders := scheduler.NewExplainer(w.Input()).Holders(reason); len(holders) != c.masters {
			t.Errorf("%v: the holders are %v", c.queue, holders)
		}
		if w.Do(&statepb.Schedule{Placements: []*statepb.Placement{{Job: last, NodeId: "n1"}}}).Accepted != 0 {
			t.Errorf("%v: the state machine let one more master in", c.queue)
		}
	}
}

func TestPreemptionTakesContainersBeforeMasters(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(4), "n1")
	w.Queues(&api.Queue{Name: "default", Preemptible: true}, &api.Queue{Name: "prod", Guarantee: &api.Share{Percent: 25}})
	a := startApplication(w, &api.JobSpec{})
	a.ask(&api.Ask{Id: "a", Count: 2})
	w.Advance(1000)
	younger := startApplication(w, &api.JobSpec{})
	w.Submit(&api.JobSpec{Queue: "prod"})
	w.Schedule()
	if w.View().Attempt(younger.master).Stop != nil || w.View().Attempt(a.container(1)).Stop.GetOutcome() != api.Attempt_PREEMPTED {
		t.Error("the youngest container should go, and no master")
	}
}

func TestALongApplicationStaysSmall(t *testing.T) {
	w := New(t)
	w.AddNodes(CPUs(4001), "n1")
	a := startApplication(w, &api.JobSpec{})
	a.ask(&api.Ask{Id: "a", Count: 14_000})
	for len(w.Live(a.seq)) > 1 {
		w.End(api.Attempt_SUCCEEDED, w.Live(a.seq)[1:]...)
		w.Schedule()
	}
	if reason := explain(w, a.seq); !strings.Contains(reason.Summary, "stopped reading") {
		t.Fatalf("a master that reads no news is explained as %v", reason)
	}
	for notices := w.Status(a.seq).Master.Notices; len(notices) > 0; notices = w.Status(a.seq).Master.Notices {
		a.cursor += uint64(len(notices))
		a.ask()
		w.End(api.Attempt_SUCCEEDED, w.Live(a.seq)[1:]...)
	}
	records := len(slices.Collect(w.View().Tasks(fsm.TaskKey{Job: a.seq})))
	if done := w.Status(a.seq).Stages[fsm.ContainerStage].Succeeded; done != 14_000 || records != 10_001 {
		t.Errorf("%d containers have left %d records", done, records)
	}
}
