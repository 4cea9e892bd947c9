// Package stall makes HTTP requests that may take any time, but fail when the other side goes silent.
package stall

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"example.com/jobtracker/internal/base/units"
)

// Do sends a request and returns the body of a 200 response. It fails if the response, or any one read of the
// body, takes longer than limit. Time between reads does not count.
func Do(client *http.Client, request *http.Request, limit time.Duration) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	b := &body{ctx: ctx, cancel: cancel, limit: limit}
	b.timer = time.AfterFunc(limit, func() { cancel(fmt.Errorf("%s sent nothing for %s", request.URL.Host, units.Duration(limit))) })
	response, err := client.Do(request.WithContext(ctx)) //nolint:bodyclose // b closes it
	b.timer.Stop()
	if err != nil {
		defer cancel(nil)
		return nil, b.explain(err)
	}
	b.source = response.Body
	if response.StatusCode != http.StatusOK {
		defer b.Close()
		text, _ := io.ReadAll(io.LimitReader(b, 200))
		return nil, fmt.Errorf("%s answered %s: %s", request.URL.Host, response.Status, strings.TrimSpace(string(text)))
	}
	return b, nil
}

type body struct {
	source io.ReadCloser
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	limit  time.Duration
}

func (b *body) Read(p []byte) (int, error) {
	b.timer.Reset(b.limit)
	defer b.timer.Stop()
	n, err := b.source.Read(p)
	return n, b.explain(err)
}

func (b *body) explain(err error) error {
	if err != nil && err != io.EOF && b.ctx.Err() != nil { //nolint:errorlint // Only a bare EOF is the end of a body.
		return context.Cause(b.ctx)
	}
	return err
}

func (b *body) Close() error {
	defer b.cancel(nil)
	return b.source.Close()
}
