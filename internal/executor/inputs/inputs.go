// Package inputs puts the outputs of earlier steps in a task's folder, for a node and for the local runner alike.
//
// It writes with the rights of the task's account, and only inside that folder. Every file's checksum is checked.
package inputs

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/model/resultfile"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/workflow"
)

const (
	// largestBatched is the size up to which files are read many at a time. Larger ones go through a node's cache.
	largestBatched = 256 << 10
	stepsAtOnce    = 8
)

// Placer places the inputs of one attempt.
type Placer struct {
	// Source lists only outputs.
	Source  resultfile.Service
	Steps   []*wirepb.NeededStep
	Account *syscall.Credential
	// Cached, if set, opens a large file from a cache, which it fills from download if it must. It spares an array's tasks on one node all but one download.
	Cached func(ctx context.Context, sha256 string, download func() io.Reader) (io.ReadCloser, error)
	// Progress, if set, is told how many bytes have been placed. Calls may overlap.
	Progress func(bytes int64)

	placed atomic.Int64
}

// Place makes a folder for each step, even if it has left nothing.
func (p *Placer) Place(ctx context.Context, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	steps, ctx := errgroup.WithContext(ctx)
	steps.SetLimit(stepsAtOnce)
	for _, step := range p.Steps {
		steps.Go(func() error {
			if err := (&stepFolder{Placer: p, root: root, step: step}).fill(ctx); err != nil {
				return fmt.Errorf("cannot place the outputs of step %s: %w", step.Name, err)
			}
			return nil
		})
	}
	return steps.Wait()
}

// stepFolder is inputs/STEP while it is filled.
type stepFolder struct {
	*Placer
	root *os.Root
	step *wirepb.NeededStep
	// batch holds the small files that have yet to be read, and batchBytes their size.
	batch      []input
	batchBytes int64
}

// input is one output of one task, with its path in the task's folder.
type input struct {
	*api.ResultFile
	attemptID, name string
}

func (f *stepFolder) fill(ctx context.Context) error {
	folder := path.Join(workflow.InputsFolder, f.step.Name)
	if err := executor.As(f.Account, func() error { return f.root.MkdirAll(folder, 0o755) }); err != nil {
		return err
	}
	request := &api.ListResultsRequest{JobId: f.step.JobId, PageSize: 1000}
	for {
		page, err := f.Source.ListResults(ctx, request)
		if err != nil {
			return err
		}
		for _, task := range page.Tasks {
			if err := f.addTask(ctx, folder, task); err != nil {
				return err
			}
		}
		if page.NextPageToken == "" {
			return f.placeBatch(ctx)
		}
		request.PageToken = page.NextPageToken
	}
}

func (f *stepFolder) addTask(ctx context.Context, folder string, task *api.TaskResults) error {
	if task.UnkeptFiles != 0 {
		return fmt.Errorf("those of its task %d are gone: %s", task.Index, task.UnkeptReason)
	}
	if f.step.IsArray {
		folder = path.Join(folder, strconv.FormatInt(task.Index, 10))
	}
	for _, file := range task.Files {
		if !filepath.IsLocal(file.Path) {
			return fmt.Errorf("%.200q is not a path inside a folder", file.Path)
		}
		if err := f.add(ctx, input{file, task.AttemptId, path.Join(folder, file.Path)}); err != nil {
			return err
		}
	}
	return nil
}

func (f *stepFolder) add(ctx context.Context, in input) error {
	if in.SizeBytes > largestBatched {
		return f.placeLarge(ctx, in)
	}
	if len(f.batch) == resultfile.MaxParts || f.batchBytes+in.SizeBytes > resultfile.MaxReadBytes {
		if err := f.placeBatch(ctx); err != nil {
			return err
		}
	}
	f.batch, f.batchBytes = append(f.batch, in), f.batchBytes+in.SizeBytes
	return nil
}

func (f *stepFolder) placeBatch(ctx context.Context) error {
	batch := f.batch
	f.batch, f.batchBytes = nil, 0
	contents, err := f.readBatch(ctx, batch)
	if err != nil {
		return err
	}
	return executor.As(f.Account, func() error {
		for i, in := range batch {
			if err := f.write(ctx, in, bytes.NewReader(contents[i])); err != nil {
				return err
			}
		}
		return nil
	})
}

// readBatch asks for files that follow each other in the store as one part.
func (f *stepFolder) readBatch(ctx context.Context, batch []input) ([][]byte, error) {
	request := &api.ReadResultsRequest{JobId: f.step.JobId}
	var last *api.ReadResultsRequest_Part
	for _, in := range batch {
		if in.SizeBytes == 0 {
			continue
		}
		if last == nil || last.AttemptId != in.attemptID || last.Position+last.SizeBytes != in.Position {
			last = &api.ReadResultsRequest_Part{AttemptId: in.attemptID, Position: in.Position}
			request.Parts = append(request.Parts, last)
		}
		last.SizeBytes += in.SizeBytes
	}
	contents := make([][]byte, len(batch))
	if last == nil {
		return contents, nil
	}
	response, err := f.Source.ReadResults(ctx, request)
	if err != nil {
		return nil, err
	}
	all := bytes.NewBuffer(slices.Concat(response.Parts...))
	for i, in := range batch {
		contents[i] = all.Next(int(in.SizeBytes))
		if sum := sha256.Sum256(contents[i]); in.SizeBytes > 0 && hex.EncodeToString(sum[:]) != in.Sha256 {
			return nil, fmt.Errorf("%q: %w", in.Path, resultfile.ErrDamaged)
		}
	}
	return contents, nil
}

func (f *stepFolder) placeLarge(ctx context.Context, in input) error {
	download := func() io.Reader {
		return &counted{resultfile.NewReader(ctx, f.Source, f.step.JobId, in.attemptID, in.ResultFile), f.Placer}
	}
	content := io.NopCloser(download())
	if f.Cached != nil {
		var err error
		if content, err = f.Cached(ctx, in.Sha256, download); err != nil {
			return err
		}
	}
	defer content.Close()
	return executor.As(f.Account, func() error { return f.write(ctx, in, content) })
}

// write needs the account's rights to be in force. A folder stays open to its owner, who must fill it and remove it.
func (f *stepFolder) write(ctx context.Context, in input, content io.Reader) error {
	mode := fs.FileMode(in.Mode).Perm()
	if in.Kind == api.ResultFile_FOLDER {
		return cmp.Or(f.root.MkdirAll(in.name, 0o700), f.root.Chmod(in.name, mode|0o700))
	}
	if err := f.root.MkdirAll(path.Dir(in.name), 0o755); err != nil {
		return err
	}
	if in.Kind == api.ResultFile_LINK {
		return f.root.Symlink(in.LinkTarget, in.name)
	}
	file, err := f.root.OpenFile(in.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// In pieces, so that a stop need not wait for a large file.
	for err == nil {
		_, err = io.CopyN(file, content, min(in.SizeBytes+1, 64<<20))
		err = cmp.Or(ctx.Err(), err)
	}
	if errors.Is(err, io.EOF) {
		err = file.Chmod(mode)
	}
	return errors.Join(err, file.Close())
}

// counted tells of the progress of a download.
type counted struct {
	io.Reader
	placer *Placer
}

func (c *counted) Read(data []byte) (int, error) {
	n, err := c.Reader.Read(data)
	if total := c.placer.placed.Add(int64(n)); c.placer.Progress != nil && total>>20 != (total-int64(n))>>20 {
		c.placer.Progress(total)
	}
	return n, err
}
