package fetch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"sync"
	"sync/atomic"
	"syscall"

	"example.com/jobtracker/api"
)

// readsInFlight keeps the network, the server and the disk all busy. With the size of a read, it bounds a fetch's memory.
const readsInFlight = 4

// transfer writes the files of a listing, in three steps that run side by side. The caller's goroutine compares each file
// with what is there, and packs what is needed into batches. A goroutine for each batch reads it. One writer takes them in order.
type transfer struct {
	*listing
	// ctx ends, with a cause, at a failure that is not one file's alone.
	ctx  context.Context
	stop context.CancelCauseFunc
	// These are nil until there is something to write.
	root     *os.Root
	partials *partials

	filling *batch
	// batchBytes follows the speed of the reads.
	batchBytes atomic.Int64
	batches    chan *batch
	unwritten  sync.WaitGroup
	writer     sync.WaitGroup
	// listedBytes sums the sizes of the files so far.
	listedBytes int64
}

func newTransfer(ctx context.Context, l *listing) *transfer {
	t := &transfer{listing: l, filling: &batch{}, batches: make(chan *batch, readsInFlight-1)}
	t.ctx, t.stop = context.WithCancelCause(ctx)
	t.batchBytes.Store(firstBatchBytes)
	if len(l.Tasks) == 0 && len(l.Patterns) == 0 {
		l.progress.TotalBytes = l.whole.GetResults().GetSizeBytes()
	}
	return t
}

func (t *transfer) open() (err error) {
	if err := os.MkdirAll(t.report.Dir, 0o777); err != nil {
		return err
	}
	if t.root, err = os.OpenRoot(t.report.Dir); err != nil {
		return err
	}
	t.partials, err = openPartials(t.ctx, t.root, t.whole.Id, func() { t.update(func() { t.progress.OtherFetch = true }) })
	if err != nil {
		return fmt.Errorf("cannot fetch into %s: %w", t.report.Dir, err)
	}
	t.progress.OtherFetch = false
	t.writer.Go(t.writeBatches)
	return nil
}

// close returns when nothing of the transfer is running.
func (t *transfer) close(finished bool) (err error) {
	t.stop(nil)
	close(t.batches)
	t.writer.Wait()
	if t.partials != nil {
		err = t.partials.close(finished)
	}
	if t.root != nil {
		err = errors.Join(err, t.root.Close())
	}
	return err
}

// drain returns when all that has been added is written.
func (t *transfer) drain() error {
	t.sendBatch()
	t.unwritten.Wait()
	return context.Cause(t.ctx)
}

func (t *transfer) addTask(task *listedTask) error {
	if t.root == nil {
		if err := t.open(); err != nil {
			return err
		}
	}
	for _, file := range task.files {
		t.listedBytes += file.SizeBytes
	}
	t.update(func() { t.progress.TotalBytes = max(t.progress.TotalBytes, t.listedBytes) })
	folders := newTaskFolders(t.root, task, t.Overwrite)
	for _, file := range task.files {
		if t.ctx.Err() != nil {
			break
		}
		if err := t.addFile(task, folders, file); err != nil {
			t.noteFailure(task.pathOf(file), err)
		}
	}
	if len(folders.toClose) > 0 {
		t.filling.afterwards = append(t.filling.afterwards, func() { folders.close(t.noteFailure) })
	}
	return context.Cause(t.ctx)
}

func (t *transfer) addFile(task *listedTask, folders *taskFolders, file *api.ResultFile) error {
	name := task.pathOf(file)
	if file.Kind == api.ResultFile_FOLDER {
		err := folders.ensure(name)
		if err == nil {
			t.noteDone(file, folders.made[name])
		}
		return err
	}
	if err := folders.ensure(path.Dir(name)); err != nil {
		return err
	}
	compared := &progressWriter{transfer: t}
	there, err := folders.compare(name, file, compared)
	switch {
	case err != nil:
		return err
	case there == identical:
		t.noteDone(file, false)
		return nil
	case there == different && !t.Overwrite:
		return errConflict
	}
	t.advance(-compared.bytes)
	d := &download{ResultFile: file, attemptID: task.attemptID, name: name, replace: there == different}
	d.partial, d.resumed = t.partials.take(name, file)
	if file.Kind == api.ResultFile_LINK {
		return t.writeLink(d)
	}
	t.addDownload(d)
	if d.resumed == 0 {
		return nil
	}
	// What an earlier fetch left may be wrong, as after a power cut. Then the file is read from its start.
	if t.drain() == nil && errors.Is(d.err, errBadResume) {
		t.addDownload(&download{ResultFile: file, attemptID: d.attemptID, name: name, replace: d.replace, partial: d.partial})
	}
	return nil
}

func (t *transfer) writeLink(d *download) error {
	if err := t.root.Symlink(d.LinkTarget, d.partial); err != nil {
		return err
	}
	if err := publish(t.root, d.partial, d.name, d.replace); err != nil {
		return err
	}
	t.noteDone(d.ResultFile, true)
	return nil
}

func (t *transfer) noteDone(file *api.ResultFile, written bool) {
	t.update(func() {
		if written {
			t.report.Fetched++
			t.report.FetchedBytes += file.SizeBytes
		} else {
			t.report.Identical++
		}
	})
}

// noteFailure stops the transfer only if the next file would fail in the same way.
func (t *transfer) noteFailure(name string, err error) {
	switch {
	case t.ctx.Err() != nil:
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		t.stop(fmt.Errorf("cannot write %q in %s: %w", name, t.report.Dir, withoutPath(err)))
	case errors.Is(err, errConflict):
		t.update(func() { t.report.Conflicts.add(1, name) })
	default:
		t.fail(name, withoutPath(err))
	}
}

func (t *transfer) advance(bytes int64) { t.update(func() { t.progress.Bytes += bytes }) }

// progressWriter counts as done the bytes that are read from the disk, and lets that reading be stopped.
type progressWriter struct {
	transfer *transfer
	bytes    int64
}

func (w *progressWriter) Write(data []byte) (int, error) {
	w.bytes += int64(len(data))
	w.transfer.advance(int64(len(data)))
	return len(data), w.transfer.ctx.Err()
}
