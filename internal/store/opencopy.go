package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/store/replica"
	"example.com/jobtracker/internal/store/segment"
)

// measureTimeout is for reading one server's copy of one open segment.
const measureTimeout = time.Minute

// OpenCopy is an open segment, as far as the servers had it sound at one moment.
type OpenCopy struct {
	Name replica.GrowingName
	Size int64

	growing *replica.Growing
	spans   []span
}

// span is a part of an open segment that one server has sound.
type span struct {
	server   string
	from, to int64
}

// OpenCopies measures a view's open segments. Unless anyServer is set, it fails without a majority of voters,
// since only that is sure to have each piece that was acknowledged.
func (k *Keep) OpenCopies(ctx context.Context, view *fsm.View, anyServer bool) (copies []OpenCopy, _ error) {
	for record := range view.Segments() {
		if fsm.IsSealed(record) {
			continue
		}
		open := OpenCopy{Name: GrowingName(record), growing: k.store.Growing}
		answered, err := open.measure(ctx, k.keepers)
		voters := k.store.Voters()
		answeringVoters := slices.DeleteFunc(slices.Clone(answered), func(server string) bool { return !slices.Contains(voters, server) })
		if len(answered) == 0 || !anyServer && len(answeringVoters) <= len(voters)/2 {
			return nil, errors.Join(fmt.Errorf("only %d of %d servers give the newest logs and results", len(answeringVoters), len(voters)), err)
		}
		copies = append(copies, open)
	}
	return copies, nil
}

// measure goes on in each server's copy from where the last one ended or was damaged, and returns those that have answered.
func (c *OpenCopy) measure(ctx context.Context, servers []string) (answered []string, failures error) {
	var scanner segment.Scanner
	// Twice, since the first copy may have the end of a segment and be damaged before it. No more, since the segment may still grow.
	for range 2 {
		answered = nil
		for _, server := range servers {
			err := c.scan(ctx, server, &scanner)
			if err == nil {
				answered = append(answered, server)
			}
			failures = errors.Join(failures, err)
			if scanner.Offset > c.Size {
				c.spans, c.Size = append(c.spans, span{server, c.Size, scanner.Offset}), scanner.Offset
			}
		}
		servers = answered
	}
	return answered, failures
}

func (c *OpenCopy) scan(ctx context.Context, server string, scanner *segment.Scanner) error {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	content, err := c.growing.Open(ctx, server, c.Name, scanner.Offset)
	if err != nil {
		return err
	}
	defer content.Close()
	return scanner.Scan(content, func(segment.Piece) error { return nil })
}

// Copy writes all of its Size. The keep must still last.
func (c OpenCopy) Copy(ctx context.Context, to io.Writer) error {
	for _, span := range c.spans {
		content, err := c.growing.Open(ctx, span.server, c.Name, span.from)
		if err != nil {
			return err
		}
		_, err = io.CopyN(to, content, span.to-span.from)
		content.Close()
		if err != nil {
			return fmt.Errorf("cannot copy the open segment %s from %s: %w", c.Name, span.server, err)
		}
	}
	return nil
}
