package mapreduce

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"example.com/jobtracker/internal/hadoop/mapreduce/runfile"
)

const transferBufferBytes = 256 << 10

// ServePartition writes one partition of each kept folder to w. A folder that is "" or unreadable is
// marked so in the stream; an error means that the stream is broken.
func ServePartition(w io.Writer, keptDirs []string, partition int) error {
	if len(keptDirs) > MaxFetchBatch || partition < 0 {
		return fmt.Errorf("a request names a partition from 0 up and at most %d maps", MaxFetchBatch)
	}
	// Hiding w's other methods keeps every copy in this one large buffer.
	buffered := bufio.NewWriterSize(writerFunc(w.Write), transferBufferBytes)
	for _, dir := range keptDirs {
		if dir != "" {
			dir = keptPath(dir)
		}
		if err := runfile.Send(buffered, dir, partition); err != nil {
			return err
		}
	}
	return buffered.Flush()
}

// fetched is the result of asking for one map's partition.
type fetched struct {
	winner  Winner
	segment runfile.Segment
	err     error
}

// errNotReached marks the maps that come after a damaged one in a stream.
var errNotReached = errors.New("not reached")

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// fetch asks one node for several maps' output, and returns a result for each.
func (s *shuffle) fetch(ctx context.Context, batch []Winner) []fetched {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(s.timeouts.stall, func() { cancel(fmt.Errorf("the node sent nothing for %s", s.timeouts.stall)) })
	defer stalled.Stop()

	attempts := make([]string, len(batch))
	for i, winner := range batch {
		attempts[i] = winner.AttemptID
	}
	var reader *bufio.Reader
	stream, broken := s.host.OpenPartition(ctx, batch[0].Node, attempts, s.partition)
	if broken == nil {
		defer stream.Close()
		reader = bufio.NewReaderSize(readerFunc(func(p []byte) (int, error) {
			stalled.Reset(s.timeouts.stall)
			defer stalled.Stop()
			return stream.Read(p)
		}), transferBufferBytes)
	}
	results := make([]fetched, len(batch))
	for i, winner := range batch {
		result := fetched{winner: winner, err: broken}
		if broken == nil {
			result.segment, result.err = s.inbox.Receive(reader, s.partition)
			if result.err != nil && !errors.Is(result.err, runfile.ErrAbsent) {
				broken = errNotReached
			}
		}
		if result.err != nil && !errors.Is(result.err, errNotReached) && ctx.Err() != nil {
			result.err = context.Cause(ctx)
		}
		results[i] = result
	}
	if broken == nil {
		_, _ = reader.Peek(1) // seeing the end lets the connection be used again
	}
	return results
}
