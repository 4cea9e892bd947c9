package scenario

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/test/fsmtest"
)

// Messages are written in protobuf's text format, with $A for a file's hash and $TRUE for a command. A step prints what it finds, for `stdout` to match.
// One that is refused prints "REASON: message", and must have a ! in front.
var steps = map[string]func(s story, args []string) (refusal *api.Error){
	"version": story.version, // version N: starts again, at a cluster version
	"as":      story.as,      // as USER
	"do":      story.do,      // do COMMAND
	"submit":  story.submit,  // submit SPEC: plans it first; with no kind it runs `true`
	"node":    story.node,    // node NAME RESOURCES
	"pass":    story.pass,    // runs the scheduler until it has no more to do
	"end":     story.end,     // end JOB ATTEMPT_END: ends the job's live attempts
	"round":   story.round,   // round JOB ATTEMPT_END: pass, and then end
	"advance": story.advance, // advance DURATION
	"job":     story.job,     // job JOB: its state and diagnostics
	"why":     story.why,     // why JOB
	"nodes":   story.nodes,
	"outbox":  story.outbox,
	"wall":    story.wall,    // wall TIME: sets the leader's wall clock
	"restore": story.restore, // goes on from a snapshot
	"usage":   story.usage,   // usage REQUEST: its range and rows
	"advice":  story.advice,  // advice JOB
	"fill":    story.fill,    // fill N COMMAND: applies it N times in one entry, with # counting up
}

type story struct {
	*fsmtest.World
	ts *testscript.TestScript
}

func TestStories(t *testing.T) {
	commands := map[string]func(*testscript.TestScript, bool, []string){
		// repeat N STEP ARGS...: with # counting up
		"repeat": func(ts *testscript.TestScript, _ bool, args []string) {
			for n := range number(ts, args[0]) {
				counted := slices.Clone(args[2:])
				for i := range counted {
					counted[i] = strings.ReplaceAll(counted[i], "#", fmt.Sprint(n))
				}
				step(args[1])(ts, false, counted)
			}
		},
	}
	for name := range steps {
		commands[name] = step(name)
	}
	testscript.Run(t, testscript.Params{Dir: "testdata", Cmds: commands, Setup: func(env *testscript.Env) error {
		env.Values["world"] = fsmtest.New(env.T().(testing.TB))
		return nil
	}})
}

func step(name string) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, wantRefusal bool, args []string) {
		s := story{ts.Value("world").(*fsmtest.World), ts}
		s.printf("") // so that nothing of the last step's is matched
		refusal := steps[name](s, args)
		if refusal != nil {
			s.printf("%s: %s\n", refusal.Reason, refusal.Message)
		}
		if wantRefusal != (refusal != nil) {
			ts.Fatalf("the refusal is %v", refusal)
		}
	}
}

func number(ts *testscript.TestScript, text string) uint64 {
	n, err := strconv.ParseUint(text, 10, 64)
	ts.Check(err)
	return n
}

func parse[M proto.Message](s story, text string, message M) M {
	text = strings.NewReplacer("$A", strings.Repeat("a", 64), "$TRUE", `command {argv: "true"}`).Replace(text)
	s.ts.Check(prototext.Unmarshal([]byte(text), message))
	return message
}

func (s story) printf(format string, args ...any) { fmt.Fprintf(s.ts.Stdout(), format, args...) }

func (s story) version(args []string) *api.Error {
	*s.World = *fsmtest.NewAt(s.T, uint32(number(s.ts, args[0])))
	return nil
}

func (s story) as(args []string) *api.Error {
	s.As(args[0])
	return nil
}

func (s story) do(args []string) *api.Error {
	result := s.Apply(s.command(args[0]))[0]
	s.printf("accepted %d\n", result.Accepted)
	return fsm.FirstRefusal(result)
}

func (s story) fill(args []string) *api.Error {
	var commands []*statepb.Command
	for n := range number(s.ts, args[0]) {
		commands = append(commands, s.command(strings.ReplaceAll(args[1], "#", fmt.Sprintf("%08d", n))))
	}
	results := s.Apply(commands...)
	return fsm.FirstRefusal(results[len(results)-1])
}

func (s story) command(text string) *statepb.Command {
	command := parse(s, text, &statepb.Command{})
	command.Caller = s.Caller
	return command
}

func (s story) submit(args []string) *api.Error {
	return fsm.FirstRefusal(s.Try(fsmtest.Batch(s.Submission(parse(s, strings.Join(args, " "), &api.JobSpec{})))))
}

func (s story) node(args []string) *api.Error {
	info := &statepb.NodeInfo{Id: args[0], Name: args[0], Incarnation: 1, Capacity: parse(s, args[1], &api.Resources{}), Abilities: ability.All()}
	return s.Try(&statepb.RegisterNode{Node: info}).Error
}

func (s story) pass([]string) *api.Error {
	s.Schedule()
	return nil
}

func (s story) end(args []string) *api.Error {
	var reports []*statepb.Command
	for _, key := range s.Live(number(s.ts, args[0])) {
		reports = append(reports, s.Command(s.Report(key, parse(s, args[1], &statepb.AttemptEnd{}))))
	}
	s.Apply(reports...)
	return nil
}

func (s story) round(args []string) *api.Error {
	s.Schedule()
	return s.end(args)
}

func (s story) advance(args []string) *api.Error {
	span, err := time.ParseDuration(args[0])
	s.ts.Check(err)
	s.Advance(span.Milliseconds())
	return nil
}

func (s story) job(args []string) *api.Error {
	job, missing := s.View().FindJob(args[0], s.Caller.User)
	if missing == nil {
		s.printf("%s %s: %s\n", fsm.Name(job), job.Status.State, job.Status.Diagnostics)
	}
	return missing
}

func (s story) why(args []string) *api.Error {
	reason := scheduler.NewExplainer(s.Input()).Explain(s.View().Job(number(s.ts, args[0])))
	s.printf("%s: %s\n%s\n", reason.Limit, reason.Summary, reason.Remedy)
	return nil
}

func (s story) nodes([]string) *api.Error {
	for node := range s.View().Nodes() {
		state, reason := scheduler.NodeState(node, true)
		s.printf("%s %s: %s\n", node.Info.Name, state, reason)
	}
	return nil
}

func (s story) outbox([]string) *api.Error {
	s.printf("%d deliveries\n", s.View().OutboxSize())
	return nil
}
