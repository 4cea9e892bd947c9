package executor

import (
	"bufio"
	"encoding/gob"
	"net"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor/passwd"
)

// A node manager and its supervisor exchange gob messages, which carry any bytes and let either side
// add fields. protocolVersion rises only for a change that an older side would misread.
const protocolVersion = 1

// revision rises when a supervisor learns something new, such as a field of Process, which an older one would drop.
// An older supervisor starts no more attempts; see succession_linux.go.
const revision = 2

// Inventory is what a supervisor says first.
type Inventory struct {
	Version, Revision int
	// Enforcement is "cgroup2", "cgroup1" or "watch"; Fallback says why it is no better.
	Enforcement, Fallback string
	// Naming is how it gives Process.Name.
	Naming passwd.Way
	// Attempts are all that run, or that have ended and are not forgotten.
	Attempts []Record
}

// Record is an attempt that a supervisor knows.
type Record struct {
	ID   string
	Note []byte
	Exit *Exit // nil while it runs
}

// Event is news of an attempt: its end, why it cannot end, what it waits for or, with none of those, the output that was awaited.
type Event struct {
	ID    string
	Exit  *Exit
	Stuck string
	// WaitsForReader is repeated every second until Resumed.
	WaitsForReader, Resumed bool
	// WantsInput asks for one call of Client.GiveInput, with the piece at InputOffset.
	WantsInput  bool
	InputOffset int64

	// These answer Ping and ListProcesses, and are for the Client itself.
	Pong      bool
	Processes map[string][]int
}

type request struct {
	Start  *Process
	Stop   *stopRequest
	Await  *awaitRequest
	Forget []string
	// Consume and Input are as the Client's methods say. RepeatWant is an attempt's ID.
	Consume    *awaitRequest
	Input      *InputPiece
	RepeatWant string
	// Ping asks for a sign of life, and ListProcesses for the processes of each attempt.
	Ping, ListProcesses bool
}

type stopRequest struct {
	ID    string
	Grace time.Duration
}

// InputPiece is a part of an attempt's standard input.
type InputPiece struct {
	ID     string
	Offset int64
	Data   []byte
	// End says that the input ends after it. Failure says instead why it cannot be had, and stops the attempt.
	End     bool
	Failure string
}

// attemptID names the attempt that a request concerns, if it concerns one.
func (r *request) attemptID() string {
	switch {
	case r.Start != nil:
		return r.Start.ID
	case r.Stop != nil:
		return r.Stop.ID
	case r.Await != nil:
		return r.Await.ID
	case r.Consume != nil:
		return r.Consume.ID
	case r.Input != nil:
		return r.Input.ID
	}
	return r.RepeatWant
}

type awaitRequest struct {
	ID     string
	Stream api.LogStream
	Offset int64
}

// sender writes messages in order without ever blocking its callers, and many in one system call when
// it is busy. Its queue holds a few messages for each attempt at most.
type sender struct {
	mu     sync.Mutex
	queue  []any
	closed bool
	wake   chan struct{}
	done   chan struct{}
}

func newSender(conn net.Conn) *sender {
	s := &sender{wake: make(chan struct{}, 1), done: make(chan struct{})}
	go func() {
		defer close(s.done)
		out := bufio.NewWriterSize(conn, 32<<10)
		encoder := gob.NewEncoder(out)
		var batch []any
		for closed := false; !closed; {
			<-s.wake
			s.mu.Lock()
			batch, s.queue, closed = s.queue, batch[:0], s.closed
			s.mu.Unlock()
			for _, message := range batch {
				_ = encoder.Encode(message) // the reading side sees a broken connection too
			}
			clear(batch)
			_ = out.Flush()
		}
	}()
	return s
}

func (s *sender) send(message any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.queue = append(s.queue, message)
		loop.Wake(s.wake)
	}
}

// close sends what is queued, until the connection's deadline.
func (s *sender) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	loop.Wake(s.wake)
	<-s.done
}
