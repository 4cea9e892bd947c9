package server

import (
	"context"
	"slices"
	"time"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store/staging"
	"example.com/jobtracker/rpc"
)

const (
	// filesPause spaces the looks at the list of files.
	filesPause = 250 * time.Millisecond
	// filesRecheck finds what changed on the disk alone, such as a copy that arrived after its file was removed.
	filesRecheck = time.Minute
)

// filesOf returns the files that have a record, and those of them whose upload is complete.
func filesOf(view *fsm.View) (all, stored []staging.File) {
	for file := range view.Files() {
		all = append(all, rpc.Staged(file))
		if slices.ContainsFunc(file.Holds, (*statepb.File_Hold).GetStored) {
			stored = append(stored, rpc.Staged(file))
		}
	}
	return all, stored
}

// reconcileFiles deletes the files that no job needs, and fetches those that this server lacks.
func (s *server) reconcileFiles(ctx context.Context) error {
	view := s.machine.View()
	all, stored := filesOf(view)
	var peers []string
	for _, server := range s.raft.Servers() {
		peers = append(peers, server.Address)
	}
	// A file that is being uploaded must be kept, but cannot be fetched. So: delete with no peers, then fetch with no deleting.
	_ = s.files.Reconcile(ctx, view.Meta().Index, all, nil)
	return s.files.Reconcile(ctx, 0, stored, peers)
}

// syncFiles is the clean-up queue: it makes the disk follow the state.
func (s *server) syncFiles(ctx context.Context) {
	var lastAll, lastStored []staging.File
	var done time.Time
	ticker := time.NewTicker(filesPause)
	defer ticker.Stop()
	for seen := (*fsm.View)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		view, due := s.machine.View(), time.Since(done) > filesRecheck
		if view == seen && !due {
			continue
		}
		// A file may have come and gone between two looks, which only its generation tells.
		all, stored := filesOf(view)
		if changed := seen == nil || view.Meta().LastFile != seen.Meta().LastFile || !slices.Equal(all, lastAll) || !slices.Equal(stored, lastStored); changed || due {
			if done = time.Now(); s.reconcileFiles(ctx) != nil {
				done = done.Add(time.Second - filesRecheck)
			}
		}
		seen, lastAll, lastStored = view, all, stored
	}
}
