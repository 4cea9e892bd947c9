package mapreduce

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/hadoop/mapreduce/record"
	"example.com/jobtracker/internal/storage"
)

// writePart runs the job's last step into the task's part file. It returns the records written and the
// attempt's Data.
func (a *attempt) writePart(ctx context.Context, step conf.Step, in feed) (records int64, data []byte, err error) {
	files, err := a.output.Attempt(ctx, a.AttemptID)
	if err != nil {
		return 0, nil, a.unseen(a.config.Output.Dir, err)
	}
	defer files.Discard(ctx)
	part := &partFile{ctx: ctx, attempt: a, files: files}
	defer part.discard()
	var out io.Writer = part
	if a.config.Output.Discard {
		out = io.Discard
	}
	writer := record.NewWriter(out, a.config.Output.Format, step.Kinds(in.kinds))
	if err := cmp.Or(a.runStep(ctx, step, in, sink{part: writer}), writer.Close()); err != nil {
		return 0, nil, err
	}
	if err := part.close(); err != nil {
		return 0, nil, err
	}
	data, err = a.finishFiles(ctx, files)
	return writer.Records, data, err
}

// keepSideFiles returns the Data for the side files of a map that has no part file, or nil if there are none.
func (a *attempt) keepSideFiles(ctx context.Context) ([]byte, error) {
	if entries, err := os.ReadDir(a.sideDir()); errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
		return nil, nil
	}
	files, err := a.output.Attempt(ctx, a.AttemptID)
	if err != nil {
		return nil, err
	}
	defer files.Discard(ctx)
	return a.finishFiles(ctx, files)
}

func (a *attempt) finishFiles(ctx context.Context, files *storage.Attempt) ([]byte, error) {
	if err := files.AddFolder(ctx, a.sideDir()); err != nil {
		return nil, err
	}
	receipt, err := files.Finish(ctx)
	return append([]byte{dataReceipt}, receipt...), err
}

// partFile is created by its first write, which is what -lazyOutput needs.
type partFile struct {
	ctx     context.Context
	attempt *attempt
	files   *storage.Attempt

	file    storage.Writer
	packer  io.WriteCloser // with a codec, these two are in front of file
	packed  *bufio.Writer
	written int64
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (p *partFile) create() (err error) {
	name, codec := fmt.Sprintf("part-%05d", p.attempt.Index), p.attempt.config.Output.Codec
	if codec != nil {
		name += codec.Suffix
	}
	if p.file, err = p.files.Create(p.ctx, name); err == nil && codec != nil {
		p.packed = bufio.NewWriterSize(writerFunc(p.store), 256<<10)
		p.packer, err = codec.NewWriter(p.packed)
	}
	return err
}

func (p *partFile) Write(data []byte) (int, error) {
	if p.file == nil {
		if err := p.create(); err != nil {
			return 0, err
		}
	}
	if p.packer != nil {
		return p.packer.Write(data)
	}
	return p.store(data)
}

func (p *partFile) store(data []byte) (int, error) {
	n, err := p.file.Write(data)
	p.written += int64(n)
	return n, cmp.Or(err, p.attempt.tick(p.ctx))
}

func (p *partFile) close() error {
	if output := p.attempt.config.Output; p.file == nil && (output.Lazy || output.Discard) {
		return nil
	} else if p.file == nil {
		if err := p.create(); err != nil {
			return err
		}
	}
	if p.packer != nil {
		if err := cmp.Or(p.packer.Close(), p.packed.Flush()); err != nil {
			return err
		}
	}
	p.attempt.log.count(groupOutput, "Bytes Written", p.written)
	return p.file.Close()
}

func (p *partFile) discard() {
	if p.file != nil {
		p.file.Discard()
	}
}
