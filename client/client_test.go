package client_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
)

// lossyConn loses the reply to a submission, once the server has sent it.
type lossyConn struct {
	net.Conn
	lose      func() bool
	submitted atomic.Bool
}

func (c *lossyConn) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("/SubmitJob")) {
		c.submitted.Store(true)
	}
	return c.Conn.Write(p)
}

func (c *lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.submitted.Swap(false) && c.lose() {
		return 0, io.ErrUnexpectedEOF
	}
	return n, err
}

func losingReplies(lose func() bool) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &lossyConn{Conn: conn, lose: lose}, nil
	}
}

func TestLostRepliesMakeOneJob(t *testing.T) {
	var replies atomic.Int32
	c := connect(t, client.Config{Servers: shared.Addresses(), Dial: losingReplies(func() bool { return replies.Add(1) <= 3 })})
	name := rand.Text()
	must(c.Submit(limited(t), held(name)))(t)
	if n := countJobs(t, c, name); n != 1 || replies.Load() != 4 {
		t.Errorf("%d replies gave %d jobs, want 4 and 1", replies.Load(), n)
	}
}

func TestDoubtOutlastsLaterFailures(t *testing.T) {
	// After the lost reply no connection can be made, which by itself would mean "try again".
	var lost atomic.Bool
	dial := losingReplies(func() bool { return !lost.Swap(true) })
	c := connect(t, client.Config{Servers: shared.Addresses(), RetryFor: 200 * time.Millisecond,
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			if lost.Load() {
				return nil, errors.New("cut off")
			}
			return dial(ctx, network, address)
		}})
	name := rand.Text()
	if _, err := c.Submit(limited(t), held(name)); !errors.Is(err, client.ErrOutcomeUnknown) || errors.Is(err, client.ErrTryAgain) {
		t.Errorf("got %v, want an unknown outcome", err)
	}
	if _, err := c.Submit(limited(t), held(name)); !errors.Is(err, client.ErrTryAgain) || !errors.Is(err, client.ErrUnavailable) {
		t.Errorf("a call that was never sent gave %v, want try again", err)
	}
	if n := countJobs(t, connect(t, client.ConfigFromEnv()), name); n != 1 {
		t.Errorf("there are %d jobs, want 1", n)
	}
}

func TestCancellingASentChangeLeavesItInDoubt(t *testing.T) {
	ctx, cancel := context.WithCancel(limited(t))
	c := connect(t, client.Config{Servers: shared.Addresses(), Dial: losingReplies(func() bool { cancel(); return true })})
	if _, err := c.Submit(ctx, held("cancelled")); !errors.Is(err, context.Canceled) || !errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("got %v", err)
	}
}

// stallingConn breaks an upload, but only after the client's time for retries has passed.
type stallingConn struct {
	net.Conn
	broken *atomic.Bool
}

func (c stallingConn) Write(p []byte) (int, error) {
	if bytes.HasPrefix(p, []byte("PUT ")) && !c.broken.Swap(true) {
		time.Sleep(300 * time.Millisecond)
		c.Close()
	}
	return c.Conn.Write(p)
}

func TestALongUploadIsStillRetried(t *testing.T) {
	path, broken := filepath.Join(t.TempDir(), "data"), new(atomic.Bool)
	must(0, os.WriteFile(path, []byte(rand.Text()), 0o644))(t)
	c := connect(t, client.Config{Servers: shared.Addresses(), RetryFor: 200 * time.Millisecond,
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return stallingConn{conn, broken}, err
		}})
	if _, err := c.Submit(limited(t), held("upload"), client.File{Path: path}); err != nil || !broken.Load() {
		t.Errorf("got %v; the upload was broken: %t", err, broken.Load())
	}
}

func TestBatchesSplitByCountAndBySize(t *testing.T) {
	c, name := connect(t, client.ConfigFromEnv()), rand.Text()
	requests := make([]*api.SubmitJobRequest, 1300)
	for i := range requests {
		if requests[i] = held(name); i >= 1100 {
			requests[i].Spec.Env = map[string]string{"PAD": strings.Repeat("x", 30<<10)}
		}
	}
	requests[1001].Spec.Queue = "absent"
	results := must(c.SubmitBatch(limited(t), requests))(t)
	var ids []string
	for i, result := range results {
		if err := client.ResultError(result); err == nil {
			ids = append(ids, result.GetId())
		} else if i != 1001 || !errors.Is(err, client.ErrUnknownQueue) {
			t.Fatalf("item %d: %v", i, err)
		}
	}
	killed := must(c.Kill(limited(t), &api.KillJobsRequest{Ids: ids}))(t)
	if n := countJobs(t, c, name); len(results) != 1300 || len(killed) != 1299 || n != 1299 {
		t.Errorf("%d results, %d killed and %d listed", len(results), len(killed), n)
	}
}

func TestShippedFilesAndALongFollowedLog(t *testing.T) {
	ctx, c, dir := limited(t), connect(t, client.ConfigFromEnv()), t.TempDir()
	var text strings.Builder
	for i := range 400_000 {
		fmt.Fprintln(&text, i)
	}
	if err := errors.Join(os.WriteFile(filepath.Join(dir, "numbers"), []byte(text.String()), 0o644), os.WriteFile(filepath.Join(dir, "empty"), nil, 0o644)); err != nil {
		t.Fatal(err)
	}
	request := command("files", "cat", "folder/numbers", "empty")
	job := must(c.Submit(ctx, request, client.File{Path: dir, Name: "folder"}, client.File{Path: filepath.Join(dir, "empty")}))(t).GetJob()
	if len(request.Spec.Files) != 0 {
		t.Error("Submit changed the request")
	}
	must(c.WaitStarted(ctx, job.GetId(), nil))(t)
	var got []byte
	for task, err := range c.Tasks(ctx, &api.ListTasksRequest{JobId: job.GetId()}) {
		got = must(io.ReadAll(c.Log(ctx, &api.ReadLogRequest{AttemptId: must(task, err)(t).GetAttempts()[0].GetId(), Wait: true})))(t)
	}
	if string(got) != text.String() {
		t.Errorf("read %d bytes, which are not the %d shipped", len(got), text.Len())
	}
}

func TestTextThatIsNotUTF8IsRefused(t *testing.T) {
	_, err := connect(t, client.ConfigFromEnv()).Submit(limited(t), held("caf\xe9"))
	if !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), "not UTF-8") {
		t.Errorf("got %v", err)
	}
}

func TestNewRefusesBadSettings(t *testing.T) {
	for want, config := range map[string]client.Config{
		"no servers":               {},
		"not a server's address":   {Servers: []string{"localhost:http"}},
		"CA certificate is needed": {Servers: []string{"tracker.invalid"}},
		"takes one server":         {Servers: []string{shared.Addresses()[0], shared.Addresses()[0]}, Pinned: true},
		"at most 1m":               {Servers: shared.Addresses(), RetryFor: time.Hour},
		"no PEM certificate":       {Servers: shared.Addresses(), CAFile: "client.go"},
		"control character":        {Servers: shared.Addresses(), Token: "a\nb"},
	} {
		if _, err := client.New(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
