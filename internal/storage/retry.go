package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"example.com/jobtracker/internal/base/loop"
)

const (
	// defaultRetryFor outlasts a name node failover or a store's restart.
	defaultRetryFor = time.Minute
	// firstRetryFor applies to a store that has never answered, whose address is more likely wrong.
	firstRetryFor = 3 * time.Second
	dialTimeout   = 10 * time.Second
	// idleTimeout ends a connection on which nothing moves. Data nodes send a sign of life every 30 s.
	idleTimeout = 90 * time.Second
)

// retrier repeats calls to one store while they fail with transient faults.
type retrier struct {
	retryFor  time.Duration
	transient func(error) bool
	// attempts is AWS's max_attempts. If set, it takes the place of retryFor, with the pauses that AWS documents.
	attempts int
	answered atomic.Bool
}

func (c *Client) newRetrier(transient func(error) bool) *retrier {
	return &retrier{retryFor: cmp.Or(c.RetryFor, defaultRetryFor), transient: transient}
}

func (r *retrier) do(ctx context.Context, f func() error) error {
	var firstFailure time.Time
	delay, longestDelay := 50*time.Millisecond, 2*time.Second
	if r.attempts > 0 {
		delay, longestDelay = time.Second, 20*time.Second
	}
	for attempt := 1; ; attempt++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := f()
		final := err == nil || !r.transient(err)
		if final || isAnswer(err) {
			r.answered.Store(true)
		}
		if final {
			return err
		}
		retryFor := r.retryFor
		if !r.answered.Load() {
			retryFor = min(retryFor, firstRetryFor)
		}
		switch {
		case attempt == r.attempts:
			return fmt.Errorf("%w (still so after AWS_MAX_ATTEMPTS or max_attempts, which is %d)", err, attempt)
		case attempt == 1:
			firstFailure = time.Now()
		case r.attempts == 0 && time.Since(firstFailure) > retryFor:
			return fmt.Errorf("%w (still so after %s of retries)", err, retryFor)
		}
		if !loop.Sleep(ctx, delay/2+rand.N(delay/2)) {
			return fmt.Errorf("%w while retrying: %v", ctx.Err(), err) //nolint:errorlint // the cause is the context's
		}
		delay = min(2*delay, longestDelay)
	}
}

// isAnswer reports whether a transient fault is the store's own word, such as "slow down", and so shows that its address is right.
func isAnswer(err error) bool {
	return errors.As(err, new(s3Error)) || errors.As(err, new(remoteError))
}

// idleConn fails a read or write once nothing has moved in either direction for idleTimeout.
type idleConn struct{ net.Conn }

func dialWithIdleTimeout(ctx context.Context, network, address string) (net.Conn, error) {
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
