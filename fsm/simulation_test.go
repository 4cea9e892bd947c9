package fsm_test

import (
	"bytes"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
	. "example.com/jobtracker/internal/test/fsmtest"
)

var (
	seeds     = flag.Int("seeds", 2000, "how many simulated runs to make")
	firstSeed = flag.Int("seed", 1, "the seed of the first")
)

// simulation throws users' commands, node faults and stale, lost, late and repeated messages at one replica.
type simulation struct {
	*World
	rand *rand.Rand
	// late holds commands that were made earlier, and may yet arrive, or arrive again.
	late        []*statepb.Command
	incarnation map[string]uint64
	keys        map[string]uint64
	requests    map[string]*statepb.Result
	// slots has the job of each slot that has ever made one.
	slots map[[2]int64]uint64
}

var (
	simulatedNodes  = []string{"n1", "n2", "n3"}
	simulatedUsers  = []string{"etl", "analyst"}
	simulatedQueues = []string{"default", "nightly", "backfill"}
	simulatedFile   = strings.Repeat("ab", 32)
)

func pick[T any](s *simulation, from ...T) T { return from[s.rand.IntN(len(from))] }

func (s *simulation) chance(percent int) bool { return s.rand.IntN(100) < percent }

func (s *simulation) anyJob() string { return fmt.Sprint(s.rand.Uint64N(s.View().Meta().LastJob + 2)) }

func (s *simulation) queueTree(limited bool) *api.ApplyQueuesRequest {
	queues := []*api.Queue{
		{Name: "default", Preemptible: true}, {Name: "prod", Guarantee: &api.Share{Percent: 50}},
		{Name: "nightly", Parent: "prod", Guarantee: &api.Share{Percent: 25}}, {Name: "backfill", Parent: pick(s, "prod", ""), Preemptible: true},
	}
	if q := pick(s, queues...); limited {
		q.Max, q.UserMaxRunningJobs = &api.Share{Resources: CPUs(float64(2 + s.rand.IntN(3)))}, s.rand.Int64N(3)
	}
	return &api.ApplyQueuesRequest{Config: &api.QueueConfig{Queues: queues, Counts: map[string]int64{"db": 2}}}
}

func (s *simulation) register(name string) *statepb.RegisterNode {
	s.incarnation[name]++
	r := &statepb.RegisterNode{Node: &statepb.NodeInfo{Id: name, Name: name, Incarnation: s.incarnation[name], Capacity: &api.Resources{Cpus: 3, MemoryBytes: 4 << 30, Gpus: 2}}}
	if s.View().Version() > 1 {
		r.Node.Abilities = ability.All()
	}
	for key := range s.View().LiveOnNode(name) {
		if s.chance(70) {
			r.AttemptIds = append(r.AttemptIds, fsm.AttemptID(s.View().Job(key.Job), key))
		}
	}
	return r
}

func (s *simulation) submission() *statepb.Submission {
	spec := &api.JobSpec{
		Queue: pick(s, simulatedQueues...), Priority: api.Priority(s.rand.IntN(6)), NoRerun: s.chance(15), Hold: s.chance(5),
		Resources: s.size(),
	}
	if spec.Priority > api.Priority_LOW && s.View().Version() > 1 {
		spec.Tags = map[string]string{"rank": spec.Priority.String(), "from": spec.Queue}
	}
	for s.chance(25) {
		spec.After = append(spec.After, &api.Dependency{JobId: s.anyJob(), Condition: api.Dependency_Condition(s.rand.IntN(3))})
	}
	if s.chance(20) {
		spec.Files = []*api.File{{Name: "f", Sha256: simulatedFile}}
		s.Do(&api.LeaseFileRequest{Sha256: simulatedFile, SizeBytes: 1})
		s.Do(&statepb.FileStored{Sha256: simulatedFile, Generation: s.View().File(simulatedFile).Generation})
	}
	if s.chance(30) {
		return s.Pipeline(spec, 1+s.rand.Int64N(3))
	}
	if spec.Retries = s.rand.Int32N(3); s.chance(30) {
		Application(spec)
	} else if s.chance(50) {
		spec.Array = &api.Array{Ranges: []*api.Array_Range{{First: 2, Last: 2 + s.rand.Int64N(12), Step: s.rand.Int64N(3)}}, MaxParallel: s.rand.Int64N(3), MaxFailures: pick(s, nil, new(int64))}
	}
	submission := s.Submission(spec)
	submission.Key = pick(s, "", "", "k1", "k2")
	return submission
}

func (s *simulation) report(successPercent int) proto.Message {
	live := slices.Collect(s.View().Live())
	if len(live) == 0 {
		return &statepb.Tick{}
	}
	end := &statepb.AttemptEnd{Outcome: api.Attempt_SUCCEEDED, NextStageTasks: s.rand.Int64N(5), Counters: []*api.Counter{{Group: "g", Name: "wins", Value: 1}}, Result: []byte("r")}
	if s.View().Version() > 1 {
		end.Results = &statepb.ResultsFound{Outputs: s.rand.Int64N(2), Others: s.rand.Int64N(3)}
	}
	if !s.chance(successPercent) {
		end.Outcome = pick(s, api.Attempt_EXIT_CODE, api.Attempt_EXIT_CODE, api.Attempt_KILLED, api.Attempt_NODE_FAULT, api.Attempt_OUT_OF_MEMORY)
	}
	key := pick(s, live...)
	end.CpuMillis = (s.Clock - s.View().Attempt(key).PlacedAt) / 3
	return s.Report(key, end)
}

// masterCall is what one of the masters that run might say next.
func (s *simulation) masterCall() proto.Message {
	masters := slices.DeleteFunc(slices.Collect(s.View().Live()), func(key fsm.AttemptKey) bool { return !s.isMaster(key) })
	if len(masters) == 0 {
		return s.pass()
	}
	key := pick(s, masters...)
	id, master := fsm.AttemptID(s.View().Job(key.Job), key), s.Status(key.Job).Master
	switch {
	case master == nil:
		return &api.RegisterMasterRequest{AttemptId: id}
	case s.chance(10):
		return &api.FinishApplicationRequest{AttemptId: id, State: api.Job_State(s.rand.IntN(6))}
	}
	return &api.AllocateRequest{
		AttemptId: id, Cursor: master.Heard + s.rand.Uint64N(uint64(len(master.Notices))+1), Release: []int64{s.rand.Int64N(6)}, AvoidNodes: pick(s, nil, nil, simulatedNodes[:1]),
		Asks: []*api.Ask{{Id: pick(s, "a", "b"), Count: s.rand.Int64N(4), Priority: s.rand.Int32N(2), Resources: s.size()}},
	}
}

func (s *simulation) isMaster(key fsm.AttemptKey) bool {
	return fsm.Properties(s.View().Job(key.Job), key.Stage).Master
}

func (s *simulation) size() *api.Resources {
	return pick(s, nil, CPUs(0.5), CPUs(2), &api.Resources{MemoryBytes: 3 << 30}, &api.Resources{Gpus: 1}, &api.Resources{Counts: map[string]int64{"db": 1}})
}

func (s *simulation) pass() proto.Message {
	in := s.Input()
	for key := range in.View.Live() {
		if s.chance(20) {
			in.Stragglers = append(in.Stragglers, key.TaskKey)
		}
	}
	if proposal := s.Scheduler.Pass(in); proposal != nil {
		if len(proposal.SetAside) > 0 {
			s.T.Fatalf("the scheduler panicked: %v", proposal.SetAside)
		}
		return proposal
	}
	return &statepb.Tick{}
}

func (s *simulation) nextCommand() proto.Message {
	node := pick(s, simulatedNodes...)
	if s.View().Version() > 1 && s.chance(10) {
		return s.storeCommand()
	}
	if s.View().Version() > 1 && s.chance(20) {
		return s.workflowOrScheduleCommand()
	}
	if s.chance(20) {
		return s.masterCall()
	}
	if s.chance(2) {
		return &statepb.Delivered{Ids: []uint64{s.rand.Uint64N(s.View().Meta().LastDelivery + 1)}}
	} else if s.chance(2) && s.View().Version() > 1 {
		return &api.DeleteJobsRequest{Ids: []string{s.anyJob()}}
	}
	switch n := s.rand.IntN(100); {
	case n < 16:
		return Batch(s.submission())
	case n < 42:
		return s.pass()
	case n < 76:
		return s.report(70)
	case n < 79:
		return &api.KillJobsRequest{Ids: []string{s.anyJob()}}
	case n < 83:
		return &api.UpdateJobRequest{Id: s.anyJob(), Priority: api.Priority(s.rand.IntN(6)), Queue: pick(s, "", pick(s, simulatedQueues...)), Held: pick(s, nil, new(true), new(false))}
	case n < 87:
		return &api.RetryJobRequest{Id: s.anyJob(), MemoryBytes: pick[int64](s, 0, 1<<30)}
	case n < 89:
		return &statepb.NodeGone{NodeId: node, Incarnation: s.incarnation[node], Left: s.chance(30)}
	case n < 93:
		return s.register(node)
	case n < 94:
		return &statepb.DrainNode{Name: node, DeadlineMillis: new(s.rand.Int64N(3000))}
	case n < 96:
		return &statepb.ResumeNode{Name: node}
	case n < 98:
		return &statepb.OutputLost{AttemptId: fmt.Sprintf("attempt_%d_%s_m_%d_0", Stamp, s.anyJob(), s.rand.IntN(3))}
	}
	return s.queueTree(true)
}

func (s *simulation) step(n int) {
	s.Clock += pick[int64](s, 0, 10, 10, 500, 3000)
	s.As(pick(s, simulatedUsers...)).Caller.Unverified = true
	command := s.Command(s.nextCommand())
	if s.chance(30) {
		command.RequestId = fmt.Sprint("r", n)
	}
	var entry []*statepb.Command
	if !s.chance(10) {
		entry = append(entry, command)
	}
	if s.late = append(s.late, command); s.chance(25) {
		entry = append(entry, pick(s, s.late...))
	}
	before, derivedBefore := s.View(), ""
	if n%10 == 0 {
		derivedBefore = before.Derived()
	}
	for i, result := range s.Apply(entry...) {
		s.checkResult(entry[i], result)
	}
	if n%10 == 0 && before.Derived() != derivedBefore {
		s.T.Fatalf("%v changed the view from before it", entry)
	}
	if len(entry) == 1 && entry[0].GetSchedule() != nil {
		s.checkMaximums(before)
	}
	if err := violation(s.View()); err != nil {
		s.T.Fatalf("after %v: %v", entry, err)
	}
	s.checkSlots()
}

func (s *simulation) checkResult(command *statepb.Command, result *statepb.Result) {
	if first := s.requests[command.RequestId]; first != nil && !proto.Equal(first, result) {
		s.T.Fatalf("request %s got %v, and then %v", command.RequestId, first, result)
	} else if command.RequestId != "" {
		s.requests[command.RequestId] = result
	}
	for i, submission := range command.GetSubmit().GetJobs() {
		if key, seq := command.Caller.User+submission.Key, result.Jobs[i].Job; submission.Key != "" && seq != 0 {
			if s.keys[key] != 0 && s.keys[key] != seq {
				s.T.Fatalf("key %s made jobs %d and %d", key, s.keys[key], seq)
			}
			s.keys[key] = seq
		}
	}
}

// checkMaximums holds that placements took no queue or count past its limit. One may be past a limit that was lowered.
func (s *simulation) checkMaximums(before *fsm.View) {
	after := s.View()
	for _, q := range after.Queues().Ordered {
		used := after.QueueUse(q.Name, "").Used.MilliCPU
		if limit := resource.FromAPI(q.Config.Max.GetResources()).MilliCPU; limit > 0 && used > limit && used > before.QueueUse(q.Name, "").Used.MilliCPU {
			s.T.Fatalf("queue %s went to %d of %d", q.Name, used, limit)
		}
	}
	if used := after.QueueUse("", "").Used.Get("db"); used > 2 {
		s.T.Fatalf("%d of 2 connections are in use", used)
	}
}

// failOver replaces the replica with one restored from its snapshot, and the scheduler with one that remembers nothing.
func (s *simulation) failOver() {
	s.Machine, s.Scheduler = restored(s.T, s.Machine), scheduler.New()
}

// heal ends all faults, after which every job must end.
func (s *simulation) heal() {
	s.Caller.Admin = true
	s.Do(s.queueTree(false))
	for _, name := range simulatedNodes {
		s.Do(s.register(name))
	}
	for round := 0; s.View().JobsInState(api.Job_PREP)+s.View().JobsInState(api.Job_RUNNING) > 0; round++ {
		if round == 300 {
			for job := range s.View().JobsBefore(math.MaxUint64, "") {
				s.T.Log(job.Status, scheduler.NewExplainer(s.Input()).Explain(job).Summary)
			}
			s.T.Fatal("some jobs never end")
		}
		var commands []*statepb.Command
		for job := range s.View().JobsBefore(math.MaxUint64, "") {
			if job.Status.Held {
				commands = append(commands, s.Command(&api.UpdateJobRequest{Id: fsm.JobID(job).String(), Held: new(false)}))
			}
		}
		for seq := range s.View().JobsWantingItems() {
			commands = append(commands, s.Command(&statepb.SetItems{Job: seq}))
		}
		for node := range s.View().Nodes() {
			if !node.Open() || len(node.UserQuarantines) > 0 {
				commands = append(commands, s.Command(&statepb.ResumeNode{Name: node.Info.Name}))
			}
		}
		for key := range s.View().Live() {
			if s.isMaster(key) {
				commands = append(commands, s.Command(&api.FinishApplicationRequest{AttemptId: fsm.AttemptID(s.View().Job(key.Job), key), State: api.Job_SUCCEEDED}))
			}
			// A reducer cannot end before its maps, which is what could deadlock a job.
			if job := s.View().Job(key.Job); s.View().Attempt(key).Stop != nil || key.Stage != 2 || fsm.Complete(job.Status.Stages[1]) {
				outcome := map[bool]api.Attempt_Outcome{true: api.Attempt_SUCCEEDED, false: api.Attempt_KILLED}[s.View().Attempt(key).Stop == nil]
				commands = append(commands, s.Command(s.Report(key, &statepb.AttemptEnd{Outcome: outcome, NextStageTasks: 2})))
			}
		}
		s.Clock += 1000
		s.Apply(commands...)
		s.Schedule()
	}
	if err := violation(s.View()); err != nil {
		s.T.Fatal(err)
	}
}

func simulate(t testing.TB, seed int) *simulation { return simulateAt(t, seed, fsm.FormatVersion) }

func simulateAt(t testing.TB, seed int, version uint32) *simulation {
	s := &simulation{World: NewAt(t, version), rand: rand.New(rand.NewPCG(uint64(seed), 0)), incarnation: map[string]uint64{}, keys: map[string]uint64{}, requests: map[string]*statepb.Result{}}
	s.slots = map[[2]int64]uint64{}
	s.Do(&statepb.Configure{Settings: &statepb.Settings{RetainMillis: pick[int64](s, 5_000, 600_000), RetainJobs: pick[int64](s, 2, 100), RetainBytes: pick[int64](s, 2000, 1<<20), Archive: s.chance(50)}})
	s.Do(s.queueTree(true))
	for _, name := range simulatedNodes {
		s.Do(s.register(name))
	}
	for n := range 70 {
		if s.step(n); s.chance(2) {
			s.failOver()
		}
	}
	s.failOver()
	return s
}

// The replica under test is restored from snapshots at random points. Another gets the same log from its start.
func TestSimulation(t *testing.T) {
	outcomes := map[string]int64{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		func() {
			defer func() {
				if t.Failed() {
					t.Fatalf("repeat this with: go test ./fsm -run Simulation -seed %d -seeds 1", seed)
				}
			}()
			s := simulate(t, seed)
			s.heal()
			replica, meter := NewMachine(t), newMeter()
			for i, entry := range s.Log {
				before := replica.View()
				if _, err := replica.Apply(uint64(i+1), entry); err != nil {
					t.Fatal(err)
				}
				meter.add(before, replica.View())
				if i == len(s.Log)/2 {
					meter.check(t, replica.View())
				}
			}
			meter.check(t, s.View())
			if !bytes.Equal(hash(t, replica), hash(t, s.Machine)) {
				t.Fatal("two replicas of one log differ")
			}
			for outcome, n := range s.View().Meta().AttemptsByOutcome {
				outcomes[outcome] += n
			}
			outcomes["a slot's job"] += int64(len(s.slots))
			for job := range s.View().JobsBefore(math.MaxUint64, "") {
				if fsm.IsWorkflow(job) {
					outcomes["a workflow that "+job.Status.State.String()]++
				}
				outcomes[job.Status.Skip.String()]++
				if fsm.Properties(job, 0).Master {
					outcomes["a container"] += job.Status.Stages[fsm.ContainerStage].Attempts
				}
			}
		}()
	}
	for _, outcome := range []string{"succeeded", "exit_code", "killed", "preempted", "drained", "node_lost", "node_fault", "a container",
		"a slot's job", "a workflow that SUCCEEDED", "a workflow that FAILED", "UNMET", "NEEDLESS"} {
		if *seeds >= 200 && outcomes[outcome] == 0 {
			t.Errorf("no run had %q, so the simulation has stopped covering that", outcome)
		}
	}
}

func hash(t testing.TB, m *fsm.Machine) []byte {
	sum, err := m.View().Hash()
	if err != nil {
		t.Fatal(err)
	}
	return sum
}
