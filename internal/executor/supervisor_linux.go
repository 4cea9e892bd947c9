package executor

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor/cgroup"
	"example.com/jobtracker/internal/executor/proc"
	"example.com/jobtracker/internal/loop"
)

// firstClientWait is how long a new supervisor waits for the node manager that started it.
const firstClientWait = 10 * time.Second

type supervisor struct {
	home                  home
	family                proc.Family
	enforcement, fallback string
	cgroups               *cgroup.Root // nil when watching
	devNull               *os.File
	orphans               *orphanage
	floor                 memoryFloor
	changed               chan struct{}
	goroutines            sync.WaitGroup

	mu      sync.Mutex
	serial  uint64
	running map[string]*attempt
	ended   map[string]Record
	conn    net.Conn
	client  *sender
	// expected is when to stop waiting for the first client.
	expected time.Time
	// quitting refuses new attempts, and closed new clients.
	quitting, closed bool
}

func supervise(dir, enforcement string) error {
	s := &supervisor{home: home(dir), family: home(dir).family(), orphans: newOrphanage(), changed: make(chan struct{}, 1),
		running: map[string]*attempt{}, ended: map[string]Record{}, expected: time.Now().Add(firstClientWait)}
	closeInherited()
	dropOOMProtection()
	// Handling a signal also undoes its being ignored, as under nohup, which tasks would inherit.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	quit := make(chan os.Signal, 1)
	signal.Notify(quit, syscall.SIGTERM, syscall.SIGINT)

	lock, err := os.OpenFile(s.home.path(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.FcntlFlock(lock.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}); err != nil {
		return fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	// If its folder is replaced, the next supervisor's sweep must find this one too.
	proc.MarkSelf(s.family.Mark(0))
	if s.devNull, err = os.Open(os.DevNull); err != nil {
		return err
	}
	if err := s.chooseEnforcement(enforcement); err != nil {
		return err
	}
	s.loadExits()
	listener, err := ListenUnix(s.home.path(socketFile))
	if err != nil {
		return errors.Join(err, s.closeCgroups())
	}
	syscall.Close(readyFD)

	s.goroutines.Go(func() { s.accept(listener) })
	s.runUntilIdle(lock, quit)
	listener.Close()
	s.goroutines.Wait()
	if isGone(lock) {
		clear(s.ended)
	}
	if err := errors.Join(s.saveExits(), s.closeCgroups()); err != nil {
		return afterReady{err}
	}
	return nil
}

// closeInherited closes the files that the node manager's own parent leaked, such as a pipe whose end
// it waits for. This process's own are all marked to close on exec.
func closeInherited() {
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > readyFD && err == nil && flags&unix.FD_CLOEXEC == 0 {
			syscall.Close(fd)
		}
	}
}

// dropOOMProtection keeps from tasks what an operator meant for the node manager. With all of it,
// the kernel could not kill a task at its memory limit.
func dropOOMProtection() {
	const path = "/proc/self/oom_score_adj"
	if score, _ := os.ReadFile(path); bytes.HasPrefix(score, []byte("-")) {
		_ = os.WriteFile(path, []byte("0"), 0) // Raising it needs no privilege.
	}
}

func (s *supervisor) chooseEnforcement(wanted string) error {
	var reasons []string
	for _, mode := range []string{cgroup.V2, cgroup.V1} {
		if wanted != "" && wanted != mode {
			continue
		}
		root, err := cgroup.Open(mode, s.home.cgroupName(), func(dirs []string) error {
			return os.WriteFile(s.home.path(cgroupsFile), []byte(strings.Join(dirs, "\n")), 0o600)
		})
		if err == nil {
			if err = probe(root); err == nil {
				s.cgroups, s.enforcement, s.fallback = root, mode, strings.Join(reasons, "; ")
				return nil
			}
			err = errors.Join(err, root.Close())
		}
		if wanted != "" {
			return fmt.Errorf("cannot enforce limits by %s: %w; leave out --enforcement to use the best way there is", mode, err)
		}
		reasons = append(reasons, mode+": "+err.Error())
	}
	s.enforcement, s.fallback = cgroup.Watch, strings.Join(reasons, "; ")
	return nil
}

// probe forks into a cgroup, which old kernels and some containers refuse. The program cannot exist, so none runs.
func probe(root *cgroup.Root) error {
	group, err := root.New("probe", 64<<20)
	if err != nil {
		return err
	}
	_, err = fork(&Spec{Path: os.DevNull + "/probe", Argv: []string{"probe"}}, nil, group)
	if errors.Is(err, syscall.ENOTDIR) {
		err = nil
	}
	return errors.Join(err, group.Remove())
}

func (s *supervisor) closeCgroups() error {
	if s.cgroups == nil {
		return nil
	}
	return s.cgroups.Close()
}

func (s *supervisor) runUntilIdle(lock *os.File, quit <-chan os.Signal) {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for !s.closeIfIdle() {
		select {
		case <-s.changed:
		case <-quit:
			s.quit("the node's supervisor was told to stop", time.Hour)
		case <-tick.C:
			s.orphans.reap()
			if isGone(lock) {
				s.quit("the node's data folder was removed", 0)
			}
		}
	}
}

// isGone reports whether file has been removed or moved, after which no node manager could find these attempts.
func isGone(file *os.File) bool {
	there, err := os.Stat(file.Name())
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	open, err := file.Stat()
	return err == nil && !os.SameFile(there, open)
}

func (s *supervisor) quit(why string, maxGrace time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.quitting = true
	for _, a := range s.running {
		a.order(verdict{api.Attempt_NODE_FAULT, why}, min(a.spec.Grace, maxGrace))
	}
}

func (s *supervisor) closeIfIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = len(s.running) == 0 && (s.quitting || s.client == nil && time.Now().After(s.expected))
	if s.closed && s.conn != nil {
		s.conn.Close()
	}
	return s.closed
}

// accept serves one client at a time, so that all the requests of a dead one are known to the next.
func (s *supervisor) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // out of file handles
			continue
		}
		s.serve(conn)
		loop.Wake(s.changed)
	}
}

func (s *supervisor) serve(conn net.Conn) {
	out := newSender(conn)
	defer out.close()
	defer conn.Close()
	if !s.greet(conn, out) {
		return
	}
	for decoder := gob.NewDecoder(conn); ; {
		var r request
		if decoder.Decode(&r) != nil {
			break
		}
		s.handle(r)
	}
	s.mu.Lock()
	s.conn, s.client = nil, nil
	s.mu.Unlock()
}

func (s *supervisor) greet(conn net.Conn, out *sender) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	inventory := Inventory{Version: protocolVersion, Enforcement: s.enforcement, Fallback: s.fallback}
	for id, a := range s.running {
		inventory.Attempts = append(inventory.Attempts, Record{ID: id, Note: a.spec.Note})
	}
	for _, record := range s.ended {
		inventory.Attempts = append(inventory.Attempts, record)
	}
	out.send(inventory)
	s.conn, s.client, s.expected = conn, out, time.Time{}
	return true
}

func (s *supervisor) handle(r request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range r.Forget {
		delete(s.ended, id)
	}
	switch {
	case r.Start != nil:
		if _, ended := s.ended[r.Start.ID]; ended || s.running[r.Start.ID] != nil || s.quitting {
			return // on quitting, the client finds that the next supervisor does not know it
		}
		s.serial = s.serial%proc.MaxSerial + 1
		for !s.orphans.isFree(s.family.Mark(s.serial)) {
			s.serial = s.serial%proc.MaxSerial + 1
		}
		a := newAttempt(s, r.Start, s.family.Mark(s.serial))
		s.running[a.spec.ID] = a
		s.goroutines.Go(func() { s.finish(a, a.run()) })
	case r.Stop != nil && s.running[r.Stop.ID] != nil:
		s.running[r.Stop.ID].order(stoppedOnOrder, r.Stop.Grace)
	case r.Await != nil && s.running[r.Await.ID] != nil:
		if s.running[r.Await.ID].logs[r.Await.Stream&1].await(r.Await.Offset) {
			s.client.send(Event{ID: r.Await.ID})
		}
	}
}

func (s *supervisor) announce(event Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil {
		s.client.send(event)
	}
}

func (s *supervisor) finish(a *attempt, exit Exit) {
	s.mu.Lock()
	delete(s.running, a.spec.ID)
	s.ended[a.spec.ID] = Record{ID: a.spec.ID, Note: a.spec.Note, Exit: &exit}
	if s.client != nil {
		s.client.send(Event{ID: a.spec.ID, Exit: &exit})
	}
	unattended := s.client == nil || s.quitting
	s.mu.Unlock()
	if unattended {
		loop.Wake(s.changed)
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
