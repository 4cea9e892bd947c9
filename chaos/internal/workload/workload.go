// Package workload is the users of a cluster under test: concurrent SDK clients that submit, read, change and
// watch jobs, and record every call. It judges nothing.
package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"time"

	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
)

// Workload is the clients of one rig.
type Workload struct {
	rig      *rig.Rig
	recorder *history.Recorder
	dir      string
	seed     uint64
	corpus   corpus
	registry registry
	// tokens are by user, and empty if the cluster has no credentials.
	tokens map[string]string

	callers []*caller
	// operator looks after queues and nodes, and prober times failovers.
	operator, prober *caller
	// reader reads jobs' work. Its client is shared by goroutines that each have a caller of their own.
	reader       *client.Client
	watchers     []*watcher
	stopWatching func()
	// timekeeper looks after the schedules, with the operator's client.
	timekeeper *caller
	schedules  []*schedule
}

// caller is one client. It makes one call at a time.
type caller struct {
	*Workload
	name, user string
	client     *client.Client
	random     *rand.Rand
	// limit bounds each call.
	limit time.Duration
}

// New prepares the input files in dir, the clients, the queues and the schedules, and starts to watch events. The caller must Close it.
func New(ctx context.Context, r *rig.Rig, recorder *history.Recorder, dir string, seed uint64) (_ *Workload, err error) {
	w := &Workload{rig: r, recorder: recorder, dir: dir, seed: seed, stopWatching: func() {}}
	w.registry = registry{cpus: r.Config.NodeCPUs * float64(len(r.Nodes)), named: map[string]*job{}, withKeys: map[string][]*job{}}
	defer func() {
		if err != nil {
			w.Close()
		}
	}()
	if err := os.MkdirAll(w.path("files"), 0o700); err != nil {
		return nil, err
	}
	for _, name := range []string{runsFile, printsFile, callsFile} {
		if err := os.WriteFile(w.path(name), nil, 0o600); err != nil {
			return nil, err
		}
	}
	if w.corpus, err = writeCorpus(w.path("input"), seed); err != nil {
		return nil, err
	}
	if err := w.makeTokens(ctx); err != nil {
		return nil, fmt.Errorf("make the users' tokens: %w", err)
	}
	add := func(name string, limit time.Duration, config client.Config) *caller {
		n := len(w.callers)
		config.User = users[n%len(users)]
		config.Token = w.tokens[config.User]
		c := &caller{Workload: w, name: name, user: config.User, limit: limit, random: rand.New(rand.NewPCG(seed, uint64(100+n)))}
		var clientErr error
		if c.client, clientErr = r.Client(config); clientErr == nil {
			w.callers = append(w.callers, c)
		}
		err = errors.Join(err, clientErr)
		return c
	}
	w.operator = add("operator", 20*time.Second, client.Config{RetryFor: 10 * time.Second})
	w.prober = add("prober", 20*time.Second, client.Config{})
	// Some ride out any fault, and some give up at once and are left in doubt. Those pinned to one server
	// go on asking it when it is cut off.
	add("patient-1", 20*time.Second, client.Config{})
	add("patient-2", 20*time.Second, client.Config{})
	add("hasty-1", time.Second, client.Config{RetryFor: 300 * time.Millisecond})
	add("hasty-2", time.Second, client.Config{RetryFor: -1})
	for _, m := range r.Servers {
		add("pinned-"+m.Name, 700*time.Millisecond, client.Config{Servers: []string{m.Address}, Pinned: true, RetryFor: -1})
	}
	if err != nil {
		return nil, err
	}
	if w.reader, err = r.Client(client.Config{Token: w.tokens[users[0]]}); err != nil {
		return nil, err
	}
	if err := rig.Await(ctx, func() error { return w.operator.applyQueues(ctx) }); err != nil {
		return nil, fmt.Errorf("apply the queues: %w", err)
	}
	if err := w.makeSchedules(ctx); err != nil {
		return nil, err
	}
	return w, w.startWatching()
}

const runsFile, printsFile = "runs", "prints"

func (w *Workload) path(elements ...string) string {
	return filepath.Join(append([]string{w.dir}, elements...)...)
}

// Close stops the watchers, and drops all connections.
func (w *Workload) Close() {
	w.stopWatching()
	for _, c := range w.callers {
		c.client.Close()
	}
	if w.reader != nil {
		w.reader.Close()
	}
}

// Run keeps the clients busy until active ends, and then lets their last calls finish, unless ctx ends too.
func (w *Workload) Run(ctx, active context.Context) {
	var running sync.WaitGroup
	for _, c := range w.callers {
		if c == w.operator {
			running.Go(func() { c.operate(ctx, active) })
		} else if c != w.prober {
			running.Go(func() { c.use(ctx, active) })
		}
	}
	for i, read := range []func(*caller, context.Context){(*caller).followLogs, (*caller).followLogs, (*caller).browse, (*caller).browse} {
		c := &caller{Workload: w, client: w.reader, limit: 10 * time.Second, random: rand.New(rand.NewPCG(w.seed, uint64(200+i)))}
		running.Go(func() { read(c, active) })
	}
	running.Go(func() { w.runPipes(ctx, active) })
	running.Go(func() { w.timekeeper.changeSchedules(ctx, active) })
	if w.rig.Config.Secure {
		running.Go(func() { w.callWithoutToken(active) })
	}
	running.Wait()
}

// Probe submits one small job, and reports whether it was acknowledged. Calls must not overlap.
func (w *Workload) Probe(ctx context.Context) bool {
	return w.prober.submit(ctx, w.prober.newJob(unplaceable))
}

// ReadBurst asks one server, many times at once, about the newest job, and waits for the answers.
func (w *Workload) ReadBurst(ctx context.Context, server *rig.Member) {
	const questions = 8
	j, id := w.registry.newest()
	if j == nil {
		return
	}
	var asking sync.WaitGroup
	for i := range questions {
		c := &caller{Workload: w, name: fmt.Sprintf("questioner-%d-%s", i, server.Name), client: server.Direct(), limit: time.Second}
		asking.Go(func() { c.readJob(ctx, j, id) })
	}
	asking.Wait()
}

var actions = []struct {
	weight int
	do     func(*caller, context.Context)
}{
	{10, (*caller).submitUnplaceable},
	{10, (*caller).submitWork},
	{8, (*caller).repeatSubmission},
	{32, (*caller).read},
	{2, (*caller).list},
	{20, (*caller).changeSomething},
	{6, (*caller).killSomething},
	{2, (*caller).retrySomething},
	{5, (*caller).readStatus},
	{5, (*caller).readQueues},
}

// use acts as a user, with pauses that keep the whole workload near a hundred calls a second.
func (c *caller) use(ctx, active context.Context) {
	for loop.Sleep(active, c.upTo(20*time.Millisecond*time.Duration(len(c.callers)-2))) {
		dice := c.random.IntN(100)
		for _, action := range actions {
			dice -= action.weight
			if dice < 0 {
				action.do(c, ctx)
				break
			}
		}
	}
}

func (c *caller) upTo(most time.Duration) time.Duration {
	return time.Duration(c.random.Int64N(int64(most)))
}

func (c *caller) chance(p float64) bool { return c.random.Float64() < p }

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// record makes a call, which fills in its part of the answer, and adds it to the history.
func (c *caller) record(ctx context.Context, op history.Op, call func(context.Context, *history.Op) error) error {
	ctx, cancel := context.WithTimeout(ctx, c.limit)
	defer cancel()
	op.Client, op.Call = c.name, c.recorder.Now()
	err := call(ctx, &op)
	op.Return = c.recorder.Now()
	c.add(op, err)
	return err
}

func (c *caller) add(op history.Op, err error) {
	c.recorder.With(func(h *history.History) { h.Ops = append(h.Ops, conclude(op, err)) })
}

// conclude takes the SDK at its word: an error of any class but one promises that nothing changed.
func conclude(op history.Op, err error) history.Op {
	switch {
	case err == nil:
		op.Outcome = history.OK
	case errors.Is(err, client.ErrOutcomeUnknown):
		op.Outcome = history.Unknown
	case errors.Is(err, client.ErrRefused):
		op.Outcome = history.Refused
	default:
		op.Outcome = history.TryAgain
	}
	if err != nil {
		op.Error, op.Seen, op.Status = fmt.Sprintf("%.300s", err), nil, nil
	}
	if failure, ok := errors.AsType[*client.Error](err); ok {
		op.Reason = failure.Reason
	}
	return op
}
