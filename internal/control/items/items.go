// Package items gives an array the items that an earlier step of its workflow wrote.
//
// The leader reads that output from the store, and stages it as the job's user would have staged a list.
// So nodes, retries and backups know only one kind of array by lines.
package items

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/workflow"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/internal/store/replica"
)

const retryPause = 200 * time.Millisecond

// Stager works while its server leads.
type Stager struct {
	Machine *fsm.Machine
	Store   *store.Store
	// Commit proposes a command within the shares of its caller.
	Commit func(context.Context, *statepb.Command) (*statepb.Result, error)
	Log    *slog.Logger
}

// Run returns when ctx has ended. Each user has one list under way at a time, so a long one delays nobody else's.
func (s Stager) Run(ctx context.Context) {
	var working sync.WaitGroup
	defer working.Wait()
	busy, done := map[string]bool{}, make(chan string)
	var asked requests
	for {
		changed := s.Machine.Changed()
		view := s.Machine.View()
		asked = asked.renew(view.JobsWantingItems(), time.Now())
		for _, request := range asked {
			job := view.Job(request.job)
			if user := job.Profile.User; !busy[user] {
				busy[user], request.tries = true, request.tries+1
				working.Go(func() {
					s.answer(ctx, view, job, request.since)
					select {
					case done <- user:
					case <-ctx.Done():
					}
				})
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case user := <-done:
			delete(busy, user)
		}
	}
}

// request is a job that wants its items.
type request struct {
	job   uint64
	since time.Time
	tries int
}

type requests []*request

// renew puts those first that have been tried least, so that a list that cannot be read holds up no other.
func (old requests) renew(jobs iter.Seq[uint64], now time.Time) (all requests) {
	known := map[uint64]*request{}
	for _, request := range old {
		known[request.job] = request
	}
	for job := range jobs {
		all = append(all, cmp.Or(known[job], &request{job: job, since: now}))
	}
	slices.SortStableFunc(all, func(a, b *request) int { return a.tries - b.tries })
	return all
}

// problem is an error that another try would meet again. It fails the job.
type problem struct{ error }

func (s Stager) answer(ctx context.Context, view *fsm.View, job *statepb.Job, wantedSince time.Time) {
	set := &statepb.SetItems{Job: job.Profile.Seq}
	var err error
	set.Lines, err = s.stage(ctx, view, job)
	if _, lasts := errors.AsType[problem](err); lasts || err != nil && ctx.Err() == nil && time.Since(wantedSince) > workflow.LongestStoreWait {
		set.Problem, err = strings.ToValidUTF8(err.Error(), "?"), nil
	}
	if err == nil {
		_, err = s.commit(ctx, job, &statepb.Command{Kind: &statepb.Command_SetItems{SetItems: set}})
	}
	if err != nil {
		s.Log.Debug("an array's items are not staged yet", "job", fsm.JobID(job), "error", err)
		loop.Sleep(ctx, retryPause)
	}
}

func (s Stager) commit(ctx context.Context, job *statepb.Job, command *statepb.Command) (*statepb.Result, error) {
	command.Caller = &statepb.Caller{User: job.Profile.User}
	result, err := s.Commit(ctx, command)
	switch refusal := result.GetError(); {
	case refusal.GetReason() == api.Error_LIMIT_REACHED, refusal.GetReason() == api.Error_TOO_LARGE:
		return nil, problem{errors.New(refusal.Message)}
	case refusal != nil:
		return nil, errors.New(refusal.Message)
	}
	return result, err
}

// stage reads the list twice, for its hash and then for the store, so that it needs no room of its own. It returns nil if there are no items.
func (s Stager) stage(ctx context.Context, view *fsm.View, job *statepb.Job) (*api.Array_Lines, error) {
	leader, err := s.Store.Leader()
	if err != nil {
		return nil, err
	}
	list, err := findList(ctx, leader, view, job)
	if err != nil {
		return nil, err
	}
	measured := &measure{Hash: sha256.New()}
	count, err := list.copyItems(ctx, measured)
	if err != nil || count == 0 {
		return nil, err
	}
	lines := &api.Array_Lines{Sha256: hex.EncodeToString(measured.Sum(nil)), Count: count}
	lease, err := s.commit(ctx, job, &statepb.Command{Kind: &statepb.Command_LeaseFile{LeaseFile: &api.LeaseFileRequest{Sha256: lines.Sha256, SizeBytes: measured.size}}})
	if err != nil || lease.Stored {
		return lines, err
	}
	file := s.Machine.View().File(lines.Sha256)
	if file == nil {
		return nil, errors.New("the lease on the list has ended")
	}
	object := store.Object{File: replica.File{Digest: lines.Sha256, Generation: file.Generation, Size: measured.size}, Place: file.Place}
	if err := list.stage(ctx, leader, job.Profile.User, object); errors.Is(err, replica.ErrDiskFull) {
		return nil, problem{err}
	} else if err != nil {
		return nil, err
	}
	stored := &statepb.FileStored{Sha256: lines.Sha256, Generation: file.Generation, SizeBytes: &measured.size}
	_, err = s.commit(ctx, job, &statepb.Command{Kind: &statepb.Command_FileStored{FileStored: stored}})
	return lines, err
}

type measure struct {
	hash.Hash
	size int64
}

func (m *measure) Write(data []byte) (int, error) {
	m.size += int64(len(data))
	return m.Hash.Write(data)
}
