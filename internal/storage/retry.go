package storage

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"
)

const (
	// defaultPatience outlasts a name node failover or a store's restart.
	defaultPatience = time.Minute
	// firstPatience applies to a store that has never answered, whose address is more likely wrong.
	firstPatience = 3 * time.Second
	dialTimeout   = 10 * time.Second
	// idleTimeout ends a connection on which nothing moves. Data nodes send a sign of life every 30 s.
	idleTimeout = 90 * time.Second
)

// retrier repeats calls to one store while they fail with passing faults.
type retrier struct {
	patience  time.Duration
	transient func(error) bool
	answered  atomic.Bool
}

func (c *Client) newRetrier(transient func(error) bool) *retrier {
	return &retrier{patience: cmp.Or(c.Patience, defaultPatience), transient: transient}
}

func (r *retrier) do(ctx context.Context, f func() error) error {
	var firstFailure time.Time
	for delay := 50 * time.Millisecond; ; delay = min(2*delay, 2*time.Second) {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := f()
		if err == nil || !r.transient(err) {
			r.answered.Store(true)
			return err
		}
		patience := r.patience
		if !r.answered.Load() {
			patience = min(patience, firstPatience)
		}
		if firstFailure.IsZero() {
			firstFailure = time.Now()
		} else if time.Since(firstFailure) > patience {
			return fmt.Errorf("%w (still so after %s of retries)", err, patience)
		}
		select {
		case <-time.After(delay/2 + rand.N(delay/2)):
		case <-ctx.Done():
			return fmt.Errorf("%w while retrying: %v", ctx.Err(), err) //nolint:errorlint // the cause is the context's
		}
	}
}

// idleConn fails a read or write once nothing has moved in either direction for idleTimeout.
type idleConn struct{ net.Conn }

func dialWatched(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return idleConn{conn}, nil
}

func (c idleConn) Read(b []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(idleTimeout))
	return c.Conn.Read(b)
}

func (c idleConn) Write(b []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(idleTimeout))
	return c.Conn.Write(b)
}
