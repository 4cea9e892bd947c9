package server

import (
	"context"
	"slices"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/control/backup"
	"example.com/jobtracker/internal/store/staging"
)

const (
	// filesPause spaces the looks at the list of files, which changes with every upload.
	filesPause = 250 * time.Millisecond
	filesRetry = time.Second
	// filesRecheck finds what changed on the disk alone, such as a copy that arrived after its file was removed.
	filesRecheck = time.Minute
)

// filesOf returns the files that have a record, and those of them whose upload is complete.
func filesOf(view *fsm.View) (all, stored []staging.File) {
	for file := range view.Files() {
		all = append(all, backup.Staged(file))
	}
	return all, backup.StoredFiles(view)
}

// readyToVote fetches the staged files first, since a voter counts towards the majority that is promised to have each.
func (s *server) readyToVote(ctx context.Context) error {
	<-s.wired
	return s.reconcileFiles(ctx)
}

// reconcileFiles deletes the files that no job needs, and fetches those that this server lacks.
func (s *server) reconcileFiles(ctx context.Context) error {
	view := s.machine.View()
	all, stored := filesOf(view)
	// A file that is being uploaded must be kept, but cannot be fetched. So: delete with no peers, then fetch with no deleting.
	_ = s.files.Reconcile(ctx, view.Meta().Index, all, nil)
	return s.files.Reconcile(ctx, 0, stored, s.service.ServerAddresses())
}

// syncFiles makes the disk follow the state.
func (s *server) syncFiles(ctx context.Context) {
	var (
		seen                *fsm.View
		lastAll, lastStored []staging.File
		recheckAt           time.Time
	)
	for loop.Sleep(ctx, filesPause) {
		view, due := s.machine.View(), time.Now().After(recheckAt)
		if view == seen && !due {
			continue
		}
		all, stored := filesOf(view)
		// A file may have come and gone between two looks, which only its generation tells.
		if due || view.Meta().LastFile != seen.Meta().LastFile || !slices.Equal(all, lastAll) || !slices.Equal(stored, lastStored) {
			recheckAt = time.Now().Add(filesRecheck)
			if s.reconcileFiles(ctx) != nil {
				recheckAt = time.Now().Add(filesRetry)
			}
		}
		seen, lastAll, lastStored = view, all, stored
	}
}
