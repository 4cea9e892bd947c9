package attempts

import (
	"context"
	"errors"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/statepb"
)

// masterStartLimit is how long a container holds its room for a master that does not start it, as in Hadoop.
const masterStartLimit = 10 * time.Minute

func (t *Table) awaitMaster(a *attempt) {
	a.phase = awaitingMaster
	expiry := time.AfterFunc(masterStartLimit, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if a.phase == awaitingMaster {
			t.conclude(a, &statepb.AttemptEnd{AttemptId: a.id, Outcome: api.Attempt_KILLED,
				Diagnostics: "its master did not start it within " + units.Duration(masterStartLimit)})
		}
	})
	a.cancel = func() { expiry.Stop() }
}

// awaitOrders reports whether a condition has come to hold before ctx ended. It takes the lock to ask.
func (t *Table) awaitOrders(ctx context.Context, holds func() bool) bool {
	for {
		nextOrders := t.obeyed.Next()
		t.mu.Lock()
		held := holds()
		t.mu.Unlock()
		if held || ctx.Err() != nil {
			return held
		}
		select {
		case <-nextOrders:
		case <-ctx.Done():
		}
	}
}

// Secret implements nm.Host.
func (t *Table) Secret(ctx context.Context) (secret []byte, err error) {
	known := t.awaitOrders(ctx, func() bool {
		secret = t.secret
		return len(secret) > 0
	})
	if !known {
		return nil, ctx.Err()
	}
	return secret, nil
}

// AwaitContainer implements nm.Host.
func (t *Table) AwaitContainer(ctx context.Context, id string) bool {
	return t.awaitOrders(ctx, func() bool { return t.attempts[id] != nil || t.history.get(id) != nil })
}

// StartContainer implements nm.Host.
func (t *Table) StartContainer(id string, launch []byte) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch a := t.attempts[id]; {
	case a == nil || a.phase == ended:
		return errors.New("it has already ended")
	case a.phase == awaitingMaster:
		a.cancel()
		a.phase, a.order.Launch, t.queue = queued, launch, append(t.queue, a)
		t.admit()
	}
	return nil
}

// StopContainer implements nm.Host.
func (t *Table) StopContainer(id string, grace time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.attempts[id] != nil {
		t.stop(id, grace)
	}
}

// ContainerOutcome implements nm.Host.
func (t *Table) ContainerOutcome(id string) (api.Attempt_Outcome, int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.attempts[id]; a != nil {
		return a.end.GetOutcome(), a.end.GetExitCode()
	}
	if r := t.history.get(id); r != nil && r.ended.Outcome != api.Attempt_RUNNING {
		return r.ended.Outcome, r.ended.ExitCode
	}
	return api.Attempt_NODE_FAULT, 0
}
