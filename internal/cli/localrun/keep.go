package localrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/executor/results"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/wirepb"
)

// keeper saves the results of one job in the state folder. It writes nothing until a task has left something.
// It is safe for concurrent use.
type keeper struct {
	*results.Rule
	id ids.Job
	// job is what a fetch needs to know of the job, and has no secrets.
	job *api.Job

	mu sync.Mutex
	// content and tasks are nil until the job has a folder.
	content, tasks *os.File
	// size is how much of content has been handed out, and room how much it may have with undeclared files.
	size, room int64
	// unrecorded has the tasks that have succeeded, and are not in the file of tasks yet.
	unrecorded []int64
	sum        *api.ResultSummary
}

// newKeeper also chooses the job's ID, which no kept job has. From here on, "last" is no earlier job.
func newKeeper(id ids.Job, spec *api.JobSpec, shipsFiles bool) *keeper {
	if dir, err := keptDir(); err == nil {
		for exists(filepath.Join(dir, id.String())) {
			id.Seq++
		}
		_ = os.Remove(filepath.Join(dir, lastLink)) // There is most often none.
	}
	rule := results.RuleFor(&wirepb.JobInfo{Spec: spec}, nil)
	rule.HasFiles = shipsFiles
	return &keeper{Rule: rule, id: id, job: &api.Job{Id: id.String(), Spec: &api.JobSpec{Array: spec.Array}}}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// keep saves what a task that has exited with 0 has left in its folder. An error fails the attempt.
func (k *keeper) keep(ctx context.Context, attemptID string, index int64, dir string) error {
	found, err := k.Find(dir)
	if err != nil {
		return err
	}
	listing := found.LeftOut
	listing.Index, listing.AttemptId = index, attemptID
	for _, file := range found.Outputs {
		if err := k.save(ctx, file); err != nil {
			return fmt.Errorf("it exited with status 0, but its outputs cannot be kept: %q: %w", file.Path, err)
		}
		listing.Files = append(listing.Files, file.ResultFile)
	}
	for _, file := range found.Others {
		if err := k.save(ctx, file); err != nil {
			results.Unkept(listing, file.Path, err.Error())
		} else {
			listing.Files = append(listing.Files, file.ResultFile)
		}
	}
	err = k.record(listing)
	if err != nil && len(found.Outputs) > 0 {
		return fmt.Errorf("it exited with status 0, but its outputs cannot be kept: %w", err)
	} else if err != nil {
		listing.UnkeptFiles, listing.UnkeptReason = listing.UnkeptFiles+int64(len(listing.Files)), cmp.Or(listing.UnkeptReason, err.Error())
		listing.Files = nil
	}
	k.count(listing)
	return nil
}

// save appends a file's bytes to the job's content, which sets its position and its checksum.
func (k *keeper) save(ctx context.Context, file results.File) error {
	if file.Kind != api.ResultFile_FILE {
		return nil
	}
	source, err := file.Open()
	if err != nil && !file.Declared {
		return errors.New(results.Unreadable(err))
	} else if err != nil {
		return err
	}
	defer source.Close()
	if err := k.reserve(file.ResultFile); err != nil {
		return err
	}
	target := io.NewOffsetWriter(k.content, file.Position)
	// In pieces, so that Ctrl-C need not wait for a large file.
	for err == nil {
		_, err = io.CopyN(target, source, min(file.SizeBytes+1, 16<<20))
		if ctx.Err() != nil {
			return errors.New("the job was stopped first")
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (k *keeper) reserve(file *api.ResultFile) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.open(); err != nil {
		return err
	}
	if !file.Declared && k.size+file.SizeBytes > k.room {
		return fmt.Errorf("the local runner has room for %s of this job's files; declare those that matter with --output", units.Bytes(k.room))
	}
	file.Position = k.size
	k.size += file.SizeBytes
	return nil
}

// open makes the job's folder, unless it has one. It needs the lock.
func (k *keeper) open() error {
	if k.tasks != nil {
		return nil
	}
	all, err := keptDir()
	if err != nil {
		return err
	}
	dir := filepath.Join(all, k.job.Id)
	if err := cmp.Or(os.MkdirAll(all, 0o700), os.Mkdir(dir, 0o700)); err != nil {
		return fmt.Errorf("%w; set XDG_STATE_HOME to a folder that can be written", err)
	}
	if err := k.createFiles(dir); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	var disk syscall.Statfs_t
	k.room = maxKeptBytes
	if syscall.Statfs(dir, &disk) == nil {
		k.room = min(k.room, int64(disk.Bavail)*int64(disk.Bsize)/2) //nolint:unconvert // On macOS, Bsize has another type.
	}
	// Without the link, the job is still found by its ID.
	_ = os.Remove(filepath.Join(all, lastLink))
	_ = os.Symlink(k.job.Id, filepath.Join(all, lastLink))
	return nil
}

func (k *keeper) createFiles(dir string) error {
	content, err := os.OpenFile(filepath.Join(dir, contentFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	markInUse(content)
	encoded, _ := proto.Marshal(k.job) // It has only an ID and numbers.
	err = os.WriteFile(filepath.Join(dir, jobFile), encoded, 0o600)
	if err == nil {
		k.tasks, err = os.OpenFile(filepath.Join(dir, tasksFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	}
	if err != nil {
		return errors.Join(err, content.Close())
	}
	k.content = content
	return nil
}

// record notes a task's success, which makes its files visible.
func (k *keeper) record(listing *api.TaskResults) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.tasks == nil && len(listing.Files) == 0 && listing.UnkeptFiles == 0 && listing.SkippedFiles == 0 {
		k.unrecorded = append(k.unrecorded, listing.Index)
		return nil
	}
	if err := k.open(); err != nil {
		return err
	}
	for len(k.unrecorded) > 0 {
		if err := k.appendTask(&api.TaskResults{Index: k.unrecorded[0]}); err != nil {
			return err
		}
		k.unrecorded = k.unrecorded[1:]
	}
	return k.appendTask(listing)
}

// appendTask leaves no part of a record that fails, which would hide those after it.
func (k *keeper) appendTask(listing *api.TaskResults) error {
	end, err := k.tasks.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if _, err := protodelim.MarshalTo(k.tasks, listing); err != nil {
		return errors.Join(err, k.tasks.Truncate(end))
	}
	return nil
}

func (k *keeper) count(listing *api.TaskResults) {
	if len(listing.Files) == 0 && listing.UnkeptFiles == 0 && listing.SkippedFiles == 0 {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.sum = cmp.Or(k.sum, &api.ResultSummary{})
	k.sum.Files += int64(len(listing.Files))
	for _, file := range listing.Files {
		k.sum.SizeBytes += file.SizeBytes
	}
	k.sum.UnkeptFiles += listing.UnkeptFiles
	k.sum.SkippedFiles += listing.SkippedFiles
	k.sum.UnkeptReason = cmp.Or(k.sum.UnkeptReason, listing.UnkeptReason)
}

// close is for when no task runs. If the job has kept anything, older jobs make way.
func (k *keeper) close() {
	if k.tasks == nil {
		return
	}
	pruneKept(filepath.Dir(filepath.Dir(k.tasks.Name())))
	k.tasks.Close()
	k.content.Close()
}
