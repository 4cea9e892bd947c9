package executor

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor/cgroup"
	"example.com/jobtracker/internal/executor/passwd"
	"example.com/jobtracker/internal/executor/proc"
)

// firstClientWait is how long a new supervisor waits for the node manager that started it.
const firstClientWait = 10 * time.Second

type supervisor struct {
	home                  home
	family                proc.Family
	enforcement, fallback string
	cgroups               *cgroup.Root // nil when watching
	devNull               *os.File
	reaper                *reaper
	names                 *passwd.Names
	parent                thread
	processes             processTable
	countKills            func() int64
	floor                 memoryFloor
	// forking is the mark of the attempt whose process is being made, or 0.
	forking    atomic.Uint64
	changed    chan struct{}
	goroutines sync.WaitGroup

	mu sync.Mutex
	// predecessor is nil unless an earlier supervisor still runs attempts.
	predecessor *predecessor
	// forkingAtPing is what forking was at the last ping.
	forkingAtPing uint64
	serial        uint64
	running       map[string]*attempt
	ended         map[string]Record
	conn          net.Conn
	client        *sender
	// expected is when to stop waiting for the first client.
	expected time.Time
	// quitting refuses new attempts, and closed new clients.
	quitting, closed bool
}

func supervise(dir, enforcement string) error {
	s := &supervisor{home: home(dir), family: home(dir).family(), reaper: newReaper(), parent: newThread(), changed: make(chan struct{}, 1),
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
	endTurn, err := s.home.takeTurn()
	if err != nil {
		return err
	}
	defer endTurn()
	earlier, locked, err := s.home.lockOrFollow(lock)
	if err != nil {
		return err
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	// If its folder is replaced, the next supervisor's sweep must find this one too.
	proc.MarkSelf(s.family.Mark(0))
	if s.devNull, err = os.Open(os.DevNull); err != nil {
		return err
	}
	if err := s.chooseEnforcement(enforcement, earlier != nil); err != nil {
		return err
	}
	s.names, s.countKills = openNames(s.home.path(namesDir)), cgroup.OwnKills()
	listener, err := s.listen(earlier)
	if err != nil {
		return errors.Join(err, s.closeCgroups())
	}
	endTurn()
	syscall.Close(readyFD)

	s.goroutines.Go(func() { s.accept(listener) })
	s.runUntilIdle(lock, quit)
	listener.Close()
	s.goroutines.Wait()
	if isGone(lock) {
		clear(s.ended)
	} else if len(s.ended) > 0 {
		<-locked // or a node manager could take this one for dead, and kill it before it has saved them
	}
	if err := errors.Join(s.saveExits(), s.closeCgroups()); err != nil {
		return afterReady{err}
	}
	return nil
}

func openNames(dir string) *passwd.Names {
	names, t := make(chan *passwd.Names), newThread()
	defer close(t)
	t <- func() { names <- passwd.Open(dir) }
	return <-names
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

// chooseEnforcement gives a successor cgroups of its own, since the earlier supervisor removes its own when it exits.
func (s *supervisor) chooseEnforcement(wanted string, successor bool) error {
	name, recorded := s.home.cgroupName(), []byte(nil)
	if successor {
		name = fmt.Sprint(name, "-", os.Getpid())
		recorded, _ = os.ReadFile(s.home.path(cgroupsFile)) // there is none if they made no cgroup
	}
	var reasons []string
	for _, mode := range []string{cgroup.V2, cgroup.V1} {
		if wanted != "" && wanted != mode {
			continue
		}
		root, err := cgroup.Open(mode, name, func(dirs []string) error {
			return os.WriteFile(s.home.path(cgroupsFile), fmt.Appendf(nil, "%s\n%s", strings.Join(dirs, "\n"), recorded), 0o600)
		})
		if err == nil {
			s.processes.pool = processPool() // only now, since this process may have moved to another cgroup
			if err = errors.Join(root.LimitProcesses(s.processes.pool.Limit.Items), s.probe(root)); err == nil {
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
	s.enforcement, s.fallback, s.processes.pool = cgroup.Watch, strings.Join(reasons, "; "), processPool()
	return nil
}

// probe forks into a cgroup, which old kernels and some containers refuse.
func (s *supervisor) probe(root *cgroup.Root) error {
	group, err := root.New("probe", 64<<20, 0)
	if err != nil {
		return err
	}
	return errors.Join(s.parent.tryFork(group), group.Remove())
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
			s.terminatePredecessor()
		case <-tick.C:
			s.reaper.reap()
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
		a.requestStop(stopReason{api.Attempt_NODE_FAULT, why}, min(a.process.Grace, maxGrace))
		a.dismiss()
	}
}

func (s *supervisor) closeIfIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = len(s.running) == 0 && s.predecessor == nil && (s.quitting || s.client == nil && time.Now().After(s.expected))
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
	inventory := Inventory{Version: protocolVersion, Revision: revision, Enforcement: s.enforcement, Fallback: s.fallback, Naming: s.names.Way}
	if s.predecessor != nil {
		inventory.Attempts = slices.Collect(maps.Values(s.predecessor.running))
	}
	for id, a := range s.running {
		inventory.Attempts = append(inventory.Attempts, Record{ID: id, Note: a.process.Note})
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
	case s.predecessor.takes(r):
	case r.Ping:
		// A start that has lasted since the last ping holds up all others.
		if forking := s.forking.Load(); forking == 0 || forking != s.forkingAtPing {
			s.forkingAtPing = forking
			s.client.send(Event{Pong: true})
		}
	case r.ListProcesses:
		running := maps.Clone(s.running)
		s.goroutines.Go(func() { s.listProcesses(running) })
	case r.Start != nil:
		if _, ended := s.ended[r.Start.ID]; ended || s.running[r.Start.ID] != nil || s.quitting {
			return // on quitting, the client finds that the next supervisor does not know it
		}
		s.serial = s.serial%proc.MaxSerial + 1
		for !s.reaper.isFree(s.family.Mark(s.serial)) {
			s.serial = s.serial%proc.MaxSerial + 1
		}
		a := newAttempt(s, r.Start, s.family.Mark(s.serial))
		s.running[a.process.ID] = a
		s.goroutines.Go(func() { s.finish(a, a.run()) })
	case s.running[r.attemptID()] != nil:
		s.handleForRunning(s.running[r.attemptID()], r)
	}
}

// handleForRunning needs the lock.
func (s *supervisor) handleForRunning(a *attempt, r request) {
	switch {
	case r.Stop != nil:
		a.requestStop(stoppedOnOrder, r.Stop.Grace)
		a.dismiss()
	case r.Await != nil:
		if a.logs[r.Await.Stream&1].await(r.Await.Offset) {
			s.client.send(Event{ID: r.Await.ID})
		}
	case r.Consume != nil:
		a.logs[r.Consume.Stream&1].consume(r.Consume.Offset)
	case r.Input != nil:
		a.input.take(*r.Input)
	case r.RepeatWant != "":
		if event, due := a.input.wants(r.RepeatWant); due {
			s.client.send(event)
		}
	}
}

func (s *supervisor) listProcesses(running map[string]*attempt) {
	processes := map[string][]int{}
	for id, a := range running {
		processes[id] = append(s.reaper.processesOf(a.mark), a.fileWriters()...)
	}
	s.announce(Event{Processes: processes})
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
	defer s.mu.Unlock()
	delete(s.running, a.process.ID)
	s.record(Record{ID: a.process.ID, Note: a.process.Note, Exit: &exit})
}

// record keeps an exit, and tells the client. It needs the lock.
func (s *supervisor) record(ended Record) {
	s.ended[ended.ID] = ended
	if s.client != nil {
		s.client.send(Event{ID: ended.ID, Exit: ended.Exit})
	}
	if s.client == nil || s.quitting {
		loop.Wake(s.changed)
	}
}
