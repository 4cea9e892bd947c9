package localrun

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"example.com/jobtracker/internal/base/readahead"
	"example.com/jobtracker/internal/base/units"
)

// maxReplayedBytes is how much of its standard input is kept for a task's retries.
const maxReplayedBytes = 1 << 30

// input gives each attempt of a task, one after another, its standard input from the start.
type input struct {
	source *readahead.Reader
	// taken counts what has come from source. While kept is set, it holds all of that.
	taken int64
	kept  *os.File
	// lost says why kept is not set any more.
	lost error
}

func newInput(from io.Reader, mayRetry bool, scratch string) (*input, error) {
	in := &input{}
	if mayRetry {
		var err error
		if in.kept, err = os.CreateTemp(scratch, "stdin-"); err != nil {
			return nil, err
		}
	}
	in.source = readahead.New(from)
	return in, nil
}

func (in *input) close() {
	in.source.Close()
	if in.kept != nil {
		in.kept.Close()
	}
}

func (in *input) open(ctx context.Context) io.Reader {
	rest := &inputReader{ctx: ctx, input: in}
	if in.lost != nil {
		rest.err = fmt.Errorf("what an earlier attempt has read was not kept: %w", in.lost)
	}
	if in.kept == nil {
		return rest
	}
	return io.MultiReader(io.NewSectionReader(in.kept, 0, in.taken), rest)
}

func (in *input) keep(data []byte) {
	in.taken += int64(len(data))
	if in.kept == nil {
		return
	}
	if in.taken > maxReplayedBytes {
		in.lost = errors.New("it is more than " + units.Bytes(maxReplayedBytes))
	} else {
		_, in.lost = in.kept.Write(data)
	}
	if in.lost != nil {
		in.kept.Close()
		os.Remove(in.kept.Name())
		in.kept = nil
	}
}

// inputReader gives what no attempt has had yet.
type inputReader struct {
	ctx     context.Context
	input   *input
	pending []byte
	err     error
}

func (r *inputReader) Read(p []byte) (int, error) {
	if len(r.pending) == 0 && r.err == nil {
		r.pending, r.err = r.input.source.Next(r.ctx, 1<<20)
		r.input.keep(r.pending)
	}
	n := copy(p, r.pending)
	r.pending = r.pending[n:]
	return n, r.err
}
