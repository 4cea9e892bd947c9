package storagetest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"example.com/jobtracker/internal/storage"
)

// pauser stops a call between two of its steps, as SIGSTOP would: package storage asks its
// context before each change or request. Until the call wakes, the others see a crash.
type pauser struct {
	context.Context
	stepsLeft atomic.Int64
	once      sync.Once
	paused    chan struct{}
	wake      chan struct{}
}

func (p *pauser) Err() error {
	if p.stepsLeft.Add(-1) < 0 {
		p.once.Do(func() { close(p.paused) })
		<-p.wake
	}
	return nil
}

// starter runs a call in the background, on a client of its own, until it pauses or ends.
// The function that it returns wakes the call and gives its result.
type starter func(job string, call func(context.Context, *storage.Output) error) (wake func() error)

// atEveryStep runs a scenario on a new folder for each step at which its call can be paused.
func (f *Fixture) atEveryStep(scenario func(dir storage.Path, start starter)) {
	for step, more := 0, true; more; step++ {
		dir := f.Dir.Join(fmt.Sprint("step", step), "out")
		scenario(dir, func(job string, call func(context.Context, *storage.Output) error) func() error {
			p := &pauser{Context: context.Background(), paused: make(chan struct{}), wake: make(chan struct{})}
			p.stepsLeft.Store(int64(step))
			result := make(chan error, 1)
			go func() {
				client := f.newClient()
				defer client.Close()
				result <- call(p, client.Output(dir, job))
			}()
			select {
			case <-p.paused:
			case err := <-result:
				result <- err
				more = false
				if step < 2 {
					f.Fatalf("the call ended after %d steps, so nothing was paused: %v", step, err)
				}
			}
			wake := sync.OnceValue(func() error {
				close(p.wake)
				return <-result
			})
			f.Cleanup(func() { _ = wake() })
			return wake
		})
		if beside := f.glob(fmt.Sprint("step", step, "/*")); len(beside) != 1 {
			f.Fatalf("left beside the output: %q", beside)
		}
	}
}

func setup(ctx context.Context, out *storage.Output) error { return out.Setup(ctx) }

func testPausedSetup(f *Fixture) {
	f.atEveryStep(func(dir storage.Path, start starter) {
		wake := start(job, func(ctx context.Context, out *storage.Output) error {
			if err := out.Setup(ctx); err != nil {
				return err
			}
			return out.WriteScratch(ctx, "paused", "splits", []byte("stale"))
		})
		want := f.RunJob(dir)
		_ = wake()
		f.Expect(dir, want)
	})
}

func testPausedRivalSetup(f *Fixture) {
	f.atEveryStep(func(dir storage.Path, start starter) {
		wake := start("rival", setup)
		ours := f.Client.Output(dir, job).Setup(f.ctx)
		rivals := wake()
		if (ours == nil) == (rivals == nil) || !errors.Is(errors.Join(ours, rivals), storage.ErrOutputExists) {
			f.Fatalf("%s: want one winner and one refusal, got %v and %v", dir, ours, rivals)
		}
	})
}

func testPausedAttempt(f *Fixture) {
	f.atEveryStep(func(dir storage.Path, start starter) {
		out := f.setUp(dir)
		wake := start(job, func(ctx context.Context, out *storage.Output) error {
			files := longNames("stale")
			files["part-00000"] = "stale"
			_, err := writeAttempt(ctx, out, "r0_1", files) // the very ID of a winner
			return err
		})
		want := f.finishJob(out)
		_ = wake()
		f.Expect(dir, want)
	})
}

func testPausedCommit(f *Fixture) {
	f.atEveryStep(func(dir storage.Path, start starter) {
		out := f.setUp(dir)
		winners, want := f.runTasks(out)
		wake := start(job, func(ctx context.Context, out *storage.Output) error { return out.Commit(ctx, winners) })
		if _, err := f.Client.Stat(f.ctx, dir.Join("_SUCCESS")); err == nil {
			for name, content := range want {
				if f.Read(dir.Join(name), 0, -1) != content {
					f.Fatalf("%s has _SUCCESS before %s is right", dir, name)
				}
			}
		}
		f.Must(out.Commit(f.ctx, winners))
		f.Must(wake())
		f.Expect(dir, want)
	})
}

func testPausedAbort(f *Fixture) {
	f.atEveryStep(func(dir storage.Path, start starter) {
		out := f.setUp(dir)
		f.runTasks(out)
		wake := start(job, func(ctx context.Context, out *storage.Output) error { return out.Abort(ctx) })
		f.Must(out.Abort(f.ctx))
		f.expectMissing(dir)
		want := f.RunJob(dir)
		f.Must(wake())
		f.Expect(dir, want)
	})
}
