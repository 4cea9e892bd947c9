package executor

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor/proc"
)

// A supervisor cannot hand its attempts over, since only their parent learns how they end. So a successor takes
// its socket and becomes its client. It starts all new attempts, and answers for the earlier ones as for its own.
// A node manager of any version thus finds one supervisor, which knows every attempt.
// The earlier supervisor exits after its last attempt, and the lock passes to the successor.

// predecessorWait is how long a new supervisor waits for the earlier one to answer or to exit.
const predecessorWait = 20 * time.Second

// predecessor is the supervisor before this one. supervisor.mu guards it.
type predecessor struct {
	*Client
	// socket is the number of its earlierSocket.
	socket  int
	running map[string]Record
}

// takeTurn keeps supervisors that start together from following the same one.
func (h home) takeTurn() (end func(), err error) {
	dir, err := os.Open(string(h))
	if err != nil {
		return nil, err
	}
	_ = ignoringInterrupts(func() error { return syscall.Flock(int(dir.Fd()), syscall.LOCK_EX) }) // a file system may have no such locks
	return sync.OnceFunc(func() { dir.Close() }), nil
}

// lockOrFollow connects to the supervisor that runs, or else takes the lock. locked is closed once this process has that.
func (h home) lockOrFollow(lock *os.File) (earlier *Client, locked <-chan struct{}, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), predecessorWait)
	defer cancel()
	fd, taken := lock.Fd(), make(chan struct{})
	take := func(how int) error { return syscall.FcntlFlock(fd, how, &syscall.Flock_t{Type: syscall.F_WRLCK}) }
	for {
		if earlier, err = h.connect(ctx); err == nil {
			go func() { // it ends with the process, if a later supervisor has had the lock first
				defer close(taken)
				_ = ignoringInterrupts(func() error { return take(syscall.F_SETLKW) })
			}()
			return earlier, taken, nil
		}
		if err = take(syscall.F_SETLK); err == nil {
			close(taken)
			return nil, taken, nil
		}
		if !loop.Sleep(ctx, 5*time.Millisecond) {
			return nil, nil, fmt.Errorf("lock %s: %w", lock.Name(), err)
		}
	}
}

// listen takes the socket, with the exits and attempts of the supervisor before. At no moment does the socket lead nowhere.
func (s *supervisor) listen(earlier *Client) (net.Listener, error) {
	socket := s.home.path(socketFile)
	if earlier == nil {
		s.loadExits()
		return ListenUnix(socket)
	}
	p := &predecessor{Client: earlier, socket: 1, running: map[string]Record{}}
	for _, n := range s.home.earlierSockets() {
		p.socket = n + 1
	}
	listener, err := ListenUnix(socket + ".new")
	if err != nil {
		return nil, err
	}
	if err := os.Link(socket, s.home.earlierSocket(p.socket)); err != nil {
		return nil, err
	}
	if err := os.Rename(socket+".new", socket); err != nil {
		return nil, err
	}
	for _, record := range earlier.Attempts {
		if record.Exit == nil {
			p.running[record.ID] = record
		} else {
			s.ended[record.ID] = record
		}
	}
	earlier.Forget(slices.Collect(maps.Keys(s.ended)))
	s.predecessor = p
	s.goroutines.Go(func() { s.follow(p) })
	return listener, nil
}

// takes passes a request on, and reports true, if it concerns an attempt of the predecessor's.
func (p *predecessor) takes(r request) bool {
	if p == nil {
		return false
	}
	_, runs := p.running[r.attemptID()]
	if runs && r.Start == nil {
		p.out.send(r)
	}
	return runs
}

// follow passes on the predecessor's events until it has no attempt left.
func (s *supervisor) follow(p *predecessor) {
	ctx, stopWatching := context.WithCancel(context.Background())
	s.goroutines.Go(func() { p.watch(ctx, pingInterval, func() { s.ping(p) }, func(error) {}) })
	var err error
	// Only this goroutine changes p.running.
	for len(p.running) > 0 && err == nil {
		var event Event
		if event, err = p.Next(); err == nil {
			s.passOn(p, event)
		}
	}
	stopWatching()
	if err != nil {
		slog.Warn("lost the earlier supervisor; attempts that it ran are killed", "error", err)
		s.killPredecessors(p.socket)
		for id := range p.running {
			s.passOn(p, Event{ID: id, Exit: new(LostExit())})
		}
	}
	os.Remove(s.home.earlierSocket(p.socket))
	p.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.predecessor = nil
	loop.Wake(s.changed)
}

func (s *supervisor) passOn(p *predecessor, event Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if record, runs := p.running[event.ID]; runs && event.Exit != nil {
		delete(p.running, event.ID)
		record.Exit = event.Exit
		s.record(record)
		p.Forget([]string{event.ID})
	} else if runs && s.client != nil {
		s.client.send(event)
	}
}

func (s *supervisor) ping(p *predecessor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.Revision > 0 {
		p.out.send(request{Ping: true})
		return
	}
	// It knows no pings, but answers at once if asked for output from before the start.
	for id := range p.running {
		p.AwaitOutput(id, api.LogStream_STDOUT, -1)
		break
	}
}

// killPredecessors leaves only what belongs to this supervisor and to later ones.
func (s *supervisor) killPredecessors(socket int) {
	ctx, cancel := context.WithTimeout(context.Background(), predecessorWait)
	defer cancel()
	spared := []int{os.Getpid(), listenerAt(ctx, s.home.path(socketFile))}
	for _, n := range s.home.earlierSockets() {
		if n > socket {
			spared = append(spared, listenerAt(ctx, s.home.earlierSocket(n)))
		}
	}
	if err := s.home.killMarked(ctx, slices.DeleteFunc(spared, func(pid int) bool { return pid == 0 })); err != nil {
		slog.Warn("a process is left behind", "error", err)
	}
}

func (s *supervisor) terminatePredecessor() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.predecessor != nil && s.predecessor.pid > 0 {
		proc.Terminate([]int{s.predecessor.pid})
	}
}

// saveExits leaves the exits that nobody has taken to the next supervisor. Until now they were safe in memory
// from a crash of the node manager, which is all that they need to survive: any others run again.
func (s *supervisor) saveExits() error {
	if len(s.ended) == 0 {
		return nil
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(s.ended); err != nil {
		return err
	}
	// An exit is worth more than an idle process, so on a full disk wait for space.
	for {
		err := os.WriteFile(s.home.path(exitsFile), data.Bytes(), 0o600)
		if !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
			return err
		}
		time.Sleep(time.Second)
	}
}

func (s *supervisor) loadExits() {
	path := s.home.path(exitsFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	var exits map[string]Record
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(data)).Decode(&exits)
	}
	if err != nil {
		slog.Warn("the exit statuses of earlier attempts are lost", "file", path, "error", err)
	} else {
		s.ended = exits
	}
	os.Remove(path)
}
