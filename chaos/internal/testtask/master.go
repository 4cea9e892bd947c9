package testtask

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/ids"
)

// The IDs of a master's asks, which are also the roles that their containers play.
const (
	worker  = "worker"
	failing = "failing"
	// A spare container runs until it is released, and a leftover until its master has gone.
	spare    = "spare"
	leftover = "leftover"
)

const (
	// width is how many workers a master wants at a time.
	width = 2
	// A share of calls is given up within hasteLimit, and so stands for calls whose replies are lost.
	hastyShare, hasteLimit = 0.3, 10 * time.Millisecond
	allocateWait           = 500 * time.Millisecond
	tokenVariable          = "JOBTRACKER_TOKEN"
)

// Application tells a master what to do.
type Application struct {
	// Calls is the file in which it records its calls.
	Calls string
	// Workers is how many containers must succeed. CPUs is the size of each container.
	Workers int64
	CPUs    float64
	// Extras adds a container that fails and one that is released.
	Extras bool `json:",omitempty"`
	// Silent makes an attempt that fails on purpose exit with status 0.
	Silent bool `json:",omitempty"`
	// Outcome is how it finishes.
	Outcome api.Job_State
}

// master is one attempt of an application's master. All that it asks for follows from the notices that it has had.
type master struct {
	Task
	id   ids.Attempt
	self *recordedMaster
	// granted and running count containers by ask.
	granted, running map[string]int64
	succeeded        int64
	// releaseAt has the spare containers that have not ended, by index.
	releaseAt map[int64]time.Time
}

// runMaster returns nil both when it has finished the application and when it is to fail on purpose.
func runMaster(ctx context.Context, task Task, attempt string) error {
	id, err := ids.ParseAttempt(attempt)
	if err != nil {
		return err
	}
	self, err := newRecordedMaster(task.Application.Calls, attempt, os.Getenv(tokenVariable))
	if err != nil {
		return err
	}
	defer self.Close()
	m := &master{Task: task, id: id, self: self, granted: map[string]int64{}, running: map[string]int64{}, releaseAt: map[int64]time.Time{}}
	err = m.run(ctx)
	if errors.Is(err, client.ErrWrongState) {
		_ = self.finish(ctx, api.Job_FAILED) // The judge expects a second refusal.
	}
	return err
}

func (m *master) run(ctx context.Context) error {
	// A file that appears whole, for the attempt that may follow.
	if err := renameio.WriteFile(m.tokenFile(m.id), []byte(os.Getenv(tokenVariable)), 0o600); err != nil {
		return err
	}
	if err := m.self.register(ctx); err != nil {
		return err
	}
	if err := m.callAsPredecessor(ctx); err != nil {
		return err
	}
	for m.granted[leftover] == 0 {
		if err := m.allocate(ctx); err != nil {
			return err
		}
	}
	if !loop.Sleep(ctx, m.For) || int(m.id.Number) < m.Failures {
		return ctx.Err()
	}
	if err := m.outliveEarlierAttempts(ctx); err != nil {
		return err
	}
	return m.self.finish(ctx, m.Application.Outcome)
}

func (m *master) tokenFile(id ids.Attempt) string {
	return fmt.Sprintf("%s.%s", m.Application.Calls, id)
}

// callAsPredecessor makes the calls that the attempt before would make if it were still alive.
func (m *master) callAsPredecessor(ctx context.Context) error {
	before := m.id
	before.Number--
	token, err := os.ReadFile(m.tokenFile(before))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	old, err := newRecordedMaster(m.Application.Calls, before.String(), string(token))
	if err != nil {
		return err
	}
	defer old.Close()
	// The answers are for the judge.
	_, _ = old.allocate(ctx, &api.AllocateRequest{MaxWait: durationpb.New(0)})
	_, _ = old.register(ctx), old.finish(ctx, api.Job_FAILED)
	return nil
}

// outliveEarlierAttempts keeps the job from ending for as long as the tracker leaves an earlier master's containers running.
func (m *master) outliveEarlierAttempts(ctx context.Context) error {
	if m.id.Number == 0 {
		return nil
	}
	runs, err := Read(m.File, 0)
	runs = slices.DeleteFunc(runs, func(run history.Run) bool {
		other, _ := ids.ParseAttempt(run.Attempt)
		return other.Job != m.id.Job || other.Number >= m.id.Number
	})
	for len(Survivors(runs)) > 0 && ctx.Err() == nil {
		loop.Sleep(ctx, beatEvery)
	}
	return err
}

// wants returns how many more containers of each ask it needs. A leftover comes last, since masters that
// held one while they waited for others could fill a queue.
func (m *master) wants() map[string]int64 {
	a := m.Application
	wants := map[string]int64{worker: max(min(width, a.Workers-m.succeeded)-m.running[worker], 0)}
	if a.Extras {
		wants[failing], wants[spare] = max(1-m.granted[failing], 0), max(1-m.granted[spare], 0)
	}
	for ask, count := range wants {
		if count+m.running[ask] > 0 {
			return wants
		}
	}
	wants[leftover] = 1
	return wants
}

func (m *master) allocate(ctx context.Context) error {
	request := &api.AllocateRequest{MaxWait: durationpb.New(allocateWait)}
	for ask, count := range m.wants() {
		request.Asks = append(request.Asks, &api.Ask{
			Id: ask, Count: count, Resources: &api.Resources{Cpus: m.Application.CPUs}, Command: &api.Command{Argv: []string{os.Args[0], Mode, ask}},
		})
	}
	for index, due := range m.releaseAt {
		if time.Now().After(due) {
			request.Release = append(request.Release, index)
		}
	}
	limited := ctx
	if rand.Float64() < hastyShare {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, rand.N(hasteLimit))
		defer cancel()
	}
	reply, err := m.self.allocate(limited, request)
	if err != nil && limited.Err() != nil {
		return ctx.Err()
	}
	for _, c := range reply.GetGranted() {
		m.granted[c.AskId]++
		m.running[c.AskId]++
		if c.AskId == spare {
			m.releaseAt[c.Index] = time.Now().Add(rand.N(2*m.For) - m.For)
		}
	}
	for _, c := range reply.GetEnded() {
		delete(m.releaseAt, c.Index)
		m.running[c.AskId]--
		if c.AskId == worker && c.Attempt.GetOutcome() == api.Attempt_SUCCEEDED {
			m.succeeded++
		}
	}
	return err
}
