package executor

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor/proc"
)

// SupervisorArg is the first argument with which Attach starts this binary. Its main must then call Supervise.
const SupervisorArg = "__supervisor"

// readyFD is the pipe that a new supervisor closes once it listens, after writing why if it cannot.
const readyFD = 3

// Supervise is the whole life of a supervisor. It takes the arguments after SupervisorArg and returns the exit status.
func Supervise(args []string) int {
	if len(args) != 2 {
		fmt.Fprintln(os.Stderr, "the supervisor is started by a node manager, not by hand")
		return 2
	}
	if args[0] == streamFileArg {
		return writeStreamFile(args[1])
	}
	syscall.CloseOnExec(readyFD)
	if err := supervise(args[0], args[1]); err != nil {
		if errors.As(err, new(afterReady)) {
			fmt.Fprintln(os.Stderr, err)
		} else {
			_, _ = syscall.Write(readyFD, []byte(err.Error())) // fails if nobody waits to hear it
		}
		return 1
	}
	return 0
}

// afterReady is an error of a supervisor that has closed readyFD.
type afterReady struct{ error }

// Client is a node manager's connection to its supervisor. Only Next blocks, and only one goroutine may call it.
type Client struct {
	Inventory
	conn    net.Conn
	decoder *gob.Decoder
	out     *sender
	pid     int
	// heard says that the supervisor has shown life since Watch last looked.
	heard     atomic.Bool
	processes chan map[string][]int
	// listing makes callers of Processes take turns, since answers do not say whose they are.
	listing sync.Mutex
	// reaped is closed when a supervisor that this process started has exited, and is nil for any other.
	reaped <-chan struct{}
}

// Attach connects to the supervisor of a data folder. If there is none, it kills whatever the last one left
// and starts another, which enforces limits in the given way ("" for the best there is). So an attempt that is
// not in the Inventory has no process. A supervisor serves one client at a time.
//
// If the supervisor is older than this binary, or enforces limits in another way, it gets a successor.
func Attach(ctx context.Context, dataDir, enforcement string) (*Client, error) {
	h, err := homeIn(dataDir)
	if err != nil {
		return nil, err
	}
	var reaped <-chan struct{}
	for {
		client, silence := h.connect(ctx)
		alive := silence != nil
		switch {
		case silence != nil:
			if errors.Is(silence, syscall.ECONNREFUSED) || errors.Is(silence, fs.ErrNotExist) {
				alive, err = h.clearUp(ctx)
			}
		case client.Version > protocolVersion:
			client.Close()
			return nil, fmt.Errorf("the running supervisor speaks version %d and this binary only %d; "+
				"start the newer binary and drain the node before going back", client.Version, protocolVersion)
		case client.Revision >= revision && (enforcement == "" || enforcement == client.Enforcement):
			client.reaped = reaped
			return client, nil
		case reaped != nil:
			client.Close()
			return nil, errors.New("an older program has taken the place of this one; restart the node manager")
		default:
			client.Close()
		}
		if err == nil && !alive {
			reaped, err = h.spawn(ctx, enforcement)
		}
		if err != nil {
			return nil, fmt.Errorf("start the supervisor: %w", err)
		}
		if alive && !loop.Sleep(ctx, 5*time.Millisecond) {
			pid, _ := h.supervisorPID()
			return nil, fmt.Errorf("the supervisor (process %d) does not answer: %w", pid, silence)
		}
	}
}

func (h home) spawn(ctx context.Context, enforcement string) (<-chan struct{}, error) {
	binary, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(string(h), 0o700); err != nil {
		return nil, err
	}
	if info, err := os.Stat(h.path(logFile)); err == nil && info.Size() > 1<<20 {
		os.Remove(h.path(logFile))
	}
	log, err := os.OpenFile(h.path(logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	ready, readyEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer ready.Close()
	cmd := exec.Command(binary, SupervisorArg, string(h), enforcement)
	cmd.Env, _ = environment(nil, nil) // only a variable of ours can be wrong
	cmd.Dir, cmd.Stderr, cmd.ExtraFiles = "/", log, []*os.File{readyEnd}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = cmd.Start()
	readyEnd.Close()
	if err != nil {
		return nil, err
	}
	reaped := make(chan struct{})
	// This goroutine lasts as long as the supervisor, which by design can outlast its client.
	go func() {
		defer close(reaped)
		_ = cmd.Wait() // the client learns of its end from the connection
	}()
	defer context.AfterFunc(ctx, func() { ready.Close() })()
	complaint, err := io.ReadAll(ready)
	if len(complaint) > 0 {
		return nil, errors.New(string(complaint))
	} else if err != nil {
		return nil, errors.Join(context.Cause(ctx), err)
	}
	if pid, err := h.supervisorPID(); err != nil || pid == 0 {
		return nil, errors.Join(fmt.Errorf("it exited at once; see %s", h.path(logFile)), err)
	}
	return reaped, nil
}

func (h home) connect(ctx context.Context) (*Client, error) {
	conn, err := DialUnix(ctx, h.path(socketFile))
	if err != nil {
		return nil, err
	}
	client := &Client{conn: conn, decoder: gob.NewDecoder(conn), processes: make(chan map[string][]int, 1)}
	client.pid, _ = Peer(conn)
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := client.decoder.Decode(&client.Inventory); err != nil {
		conn.Close()
		return nil, err
	}
	client.out = newSender(conn)
	return client, nil
}

// Start starts an attempt, unless the supervisor knows its ID. Whatever happens, an Event reports its end.
func (c *Client) Start(process Process) { c.out.send(request{Start: &process}) }

// Stop stops an attempt. A second call can only shorten the grace.
func (c *Client) Stop(id string, grace time.Duration) {
	c.out.send(request{Stop: &stopRequest{id, grace}})
}

// AwaitOutput asks for one Event, once a running attempt has stored a byte at or after offset.
func (c *Client) AwaitOutput(id string, stream api.LogStream, offset int64) {
	c.out.send(request{Await: &awaitRequest{id, stream, offset}})
}

// Consume says that the reader of a piped attempt has all of a stream before offset.
func (c *Client) Consume(id string, stream api.LogStream, offset int64) {
	c.out.send(request{Consume: &awaitRequest{id, stream, offset}})
}

// Unpipe lets a piped attempt run on like any other.
func (c *Client) Unpipe(id string) {
	c.Consume(id, api.LogStream_STDOUT, math.MaxInt64)
	c.Consume(id, api.LogStream_STDERR, math.MaxInt64)
}

// GiveInput answers an Event that wants input. A piece that is not the one wanted is ignored.
func (c *Client) GiveInput(piece InputPiece) { c.out.send(request{Input: &piece}) }

// RepeatWant asks again for an attempt's Event that wants input, if an earlier client has left one unanswered.
func (c *Client) RepeatWant(id string) { c.out.send(request{RepeatWant: id}) }

// Forget lets the supervisor drop the exits of these attempts.
func (c *Client) Forget(ids []string) { c.out.send(request{Forget: ids}) }

// Next waits for an event. After an error, Close the client and Attach again.
func (c *Client) Next() (Event, error) {
	for {
		var event Event
		if err := c.decoder.Decode(&event); err != nil {
			return event, err
		}
		// A supervisor that cannot start processes still passes on output, so only the oldest is believed without a pong.
		if event.Pong || c.Revision == 0 {
			c.heard.Store(true)
		}
		if event.Processes != nil {
			select {
			case c.processes <- event.Processes:
			default:
			}
		} else if !event.Pong {
			return event, nil
		}
	}
}

// Processes gives the processes of each running attempt, or nil if ctx ends first.
func (c *Client) Processes(ctx context.Context) map[string][]int {
	c.listing.Lock()
	defer c.listing.Unlock()
	select {
	case <-c.processes: // the answer that an earlier call did not wait for
	default:
	}
	c.out.send(request{ListProcesses: true})
	select {
	case processes := <-c.processes:
		return processes
	case <-ctx.Done():
		return nil
	}
}

// Close sends what is queued and disconnects. Attempts run on; the supervisor exits after the last.
func (c *Client) Close() {
	_ = c.conn.SetWriteDeadline(time.Now().Add(time.Second)) // fails only if it is closed already
	c.out.close()
	c.conn.Close()
}

// AwaitExit waits, after Close, for a supervisor with no attempts to exit, if this process started it.
func (c *Client) AwaitExit(limit time.Duration) (exited bool) {
	if c.reaped == nil {
		return false
	}
	select {
	case <-c.reaped:
		return true
	case <-time.After(limit):
		return false
	}
}

// Silence is counted in pings, so that a pause of the whole machine is not held against the supervisor.
const (
	pingInterval = time.Second
	// After silentPings it is said not to answer. After hungStartPings even a start that waits for a disk is killed,
	// and after deadPings the supervisor itself, so that orders to kill are carried out in the end.
	silentPings    = 5
	hungStartPings = 30
	deadPings      = 60
)

// Watch follows the supervisor's signs of life until ctx ends, while another goroutine calls Next.
// After each ping it calls report, with nil unless the supervisor has fallen silent.
func (c *Client) Watch(ctx context.Context, report func(error)) {
	c.watch(ctx, pingInterval, func() { c.out.send(request{Ping: true}) }, report)
}

func (c *Client) watch(ctx context.Context, interval time.Duration, ping func(), report func(error)) {
	missed := 0
	for {
		ping()
		if !loop.Sleep(ctx, interval) {
			return
		}
		missed++
		if c.heard.Swap(false) {
			missed = 0
		} else if missed >= silentPings-1 {
			c.endStuckStart(missed >= hungStartPings)
		}
		if missed == deadPings && c.pid > 0 {
			proc.Signal([]int{c.pid}, syscall.SIGKILL)
		}
		if missed < silentPings {
			report(nil)
		} else {
			report(fmt.Errorf("its supervisor (process %d) does not answer", c.pid))
		}
	}
}

// endStuckStart kills a task's process that has yet to run its program, and so holds up the supervisor. Another task
// of its account can stop it, or hold a lease on the program, and that must not make the node look broken.
func (c *Client) endStuckStart(hung bool) {
	supervisor, found := proc.Lookup(c.pid)
	if !found {
		return
	}
	for _, pid := range proc.Children(c.pid) {
		if p, _ := proc.Lookup(pid); p.Forked && p.Name == supervisor.Name && (p.Waiting || hung) {
			proc.Signal([]int{pid}, syscall.SIGKILL)
		}
	}
}
