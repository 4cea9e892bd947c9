package localrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/executor/results"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/resultfile"
	"example.com/jobtracker/internal/model/wirepb"
)

// keeper saves the results of one job in the state folder. It writes nothing until a task has left something.
// It is safe for concurrent use.
type keeper struct {
	*results.Rule
	// dir is the job's folder, which for a step lies in its workflow's. With noDir, there is none.
	dir   string
	noDir error
	// isStep says which of the two.
	isStep bool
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

// newKeptJob chooses an ID that no kept job has, and returns its folder. From here on, "last" is no earlier job.
func newKeptJob() (id ids.Job, dir string, noDir error) {
	stamp, _ := strconv.ParseUint(time.Now().Format("200601021504"), 10, 64) // It is all digits.
	id = ids.Job{Stamp: stamp, Seq: uint64(os.Getpid())}
	all, err := keptDir()
	if err != nil {
		return id, "", err
	}
	for exists(filepath.Join(all, id.String())) {
		id.Seq++
	}
	_ = os.Remove(filepath.Join(all, lastLink)) // There is most often none.
	return id, filepath.Join(all, id.String()), nil
}

func newKeeper(dir string, noDir error, job *wirepb.JobInfo, shipsFiles bool) *keeper {
	rule := results.RuleFor(job, nil)
	rule.HasFiles = rule.HasFiles || shipsFiles
	return &keeper{Rule: rule, dir: dir, noDir: noDir, isStep: job.Step != "", job: &api.Job{Id: job.Id, Spec: &api.JobSpec{Array: job.Spec.Array}}}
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
	if k.tasks != nil || k.noDir != nil {
		return k.noDir
	}
	dir, whole := k.dir, k.dir
	if k.isStep {
		whole = filepath.Dir(dir)
	}
	if err := cmp.Or(os.MkdirAll(filepath.Dir(dir), 0o700), os.Mkdir(dir, 0o700)); err != nil {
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
	last := filepath.Join(filepath.Dir(whole), lastLink)
	_ = os.Remove(last)
	_ = os.Symlink(filepath.Base(whole), last)
	return nil
}

func (k *keeper) createFiles(dir string) error {
	content, err := os.OpenFile(filepath.Join(dir, contentFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	markInUse(content)
	err = writeJobFile(dir, k.job)
	if err == nil {
		k.tasks, err = os.OpenFile(filepath.Join(dir, tasksFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	}
	if err != nil {
		return errors.Join(err, content.Close())
	}
	k.content = content
	return nil
}

func writeJobFile(dir string, job *api.Job) error {
	encoded, err := proto.Marshal(job)
	return cmp.Or(err, os.WriteFile(filepath.Join(dir, jobFile), encoded, 0o600))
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
	sum := &api.ResultSummary{Files: int64(len(listing.Files)), UnkeptFiles: listing.UnkeptFiles, SkippedFiles: listing.SkippedFiles, UnkeptReason: listing.UnkeptReason}
	for _, file := range listing.Files {
		sum.SizeBytes += file.SizeBytes
	}
	k.sum = resultfile.Add(k.sum, sum)
}

// close is for when no task runs.
func (k *keeper) close() {
	if k.tasks != nil {
		k.tasks.Close()
		k.content.Close()
	}
}
