package store

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/store/segment"
)

const (
	// Rows are stored each rowsInterval, or after rowsPause if a listing has come.
	rowsInterval = time.Second
	rowsPause    = 100 * time.Millisecond
	// maxRowsPerCommand is about half a megabyte of log.
	maxRowsPerCommand = 20_000
	rowWriters        = 8

	// returnWait is how long a node that has gone is still expected back, as after a restart.
	returnWait = time.Minute
	// settleTimeout bounds how long one user's reads, from a place that is down, hold up everybody's rows.
	settleTimeout = 5 * time.Second
	// uploadSilence is how long a node that is present may send nothing of a winner's files, while the store would take them.
	uploadSilence = 10 * time.Minute
)

// MayReturn reports whether a node, which is nil if it has no record, is worth waiting for at a time on the replicated clock.
func MayReturn(node *fsm.Node, now int64) bool {
	return node != nil && (node.Present() || now-node.GoneAt() < returnWait.Milliseconds())
}

// keepStoringRows moves rows from the state to the store.
func (l *Leader) keepStoringRows(ctx context.Context) {
	for loop.Sleep(ctx, rowsPause) {
		if more := l.storeRows(ctx); more {
			continue
		}
		select {
		case <-ctx.Done():
		case <-l.rowsDue:
		case <-time.After(rowsInterval):
		}
	}
}

// storeRows reports whether more are ready than it took. What fails waits for the next round.
func (l *Leader) storeRows(ctx context.Context) (more bool) {
	view := l.Machine.View()
	l.mu.Lock()
	maps.DeleteFunc(l.lastUpload, func(key fsm.AttemptKey, _ int64) bool { return view.WaitingRow(key) == nil })
	l.mu.Unlock()
	byUser := map[string][]*statepb.Row{}
	for row := range view.WaitingRows(fsm.AttemptKey{}) {
		user := view.Job(row.Job).Profile.User
		byUser[user] = append(byUser[user], row)
	}
	var mu sync.Mutex
	var writers errgroup.Group
	writers.SetLimit(rowWriters)
	command := &statepb.RowsStored{}
	limit := max(maxRowsPerCommand/max(len(byUser), 1), 1)
	for user, rows := range byUser {
		writers.Go(func() error {
			stored := l.storeRowsOf(ctx, view, user, rows, limit)
			mu.Lock()
			defer mu.Unlock()
			command.Rows, more = append(command.Rows, stored...), more || len(stored) == limit
			return nil
		})
	}
	_ = writers.Wait()
	if len(command.Rows) == 0 {
		return false
	}
	_, err := l.commit(&statepb.Command{Kind: &statepb.Command_RowsStored{RowsStored: command}})
	return more && err == nil
}

func (l *Leader) storeRowsOf(ctx context.Context, view *fsm.View, user string, rows []*statepb.Row, limit int) (stored []*statepb.RowsStored_Stored) {
	var pieces []segment.Piece
	var reader *Reader
	var unreadable uint64
	readCtx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	for _, row := range rows {
		if len(pieces) == limit {
			break
		} else if row.Job == unreadable {
			continue
		} else if reader == nil || reader.job.Profile.Seq != row.Job {
			reader = l.Read(view, view.Job(row.Job))
		}
		settled, err := reader.settle(readCtx, row)
		if err != nil {
			unreadable = row.Job
		}
		if settled == nil {
			continue
		}
		encoded, _ := proto.Marshal(settled) // Its texts have been through the log.
		pieces = append(pieces, l.recordPiece(user, fsm.RowKey(row), wirepb.Stream_ROW, int64(row.Entry), encoded))
		stored = append(stored, &statepb.RowsStored_Stored{Job: row.Job, Stage: row.Stage, Index: row.Index, Number: row.Attempt.Number, Entry: row.Entry, Others: settled.Others})
	}
	if len(pieces) == 0 || l.write(ctx, lane{user: user, class: statepb.Segment_RESULTS}, pieces) != nil {
		return nil
	}
	return stored
}

// settle returns a row as the store is to have it, or nil while files that nobody declared may yet come.
func (r *Reader) settle(ctx context.Context, row *statepb.Row) (*statepb.Row, error) {
	key, pending := fsm.RowKey(row), row.Attempt.End.Results.GetOthers()
	if pending == 0 {
		return row, nil
	}
	listing, err := r.listing(ctx, key, wirepb.Stream_OTHERS)
	if err != nil {
		return nil, err
	}
	if listing == nil {
		listing = &api.TaskResults{UnkeptFiles: pending, UnkeptReason: r.whyNoneWillCome(row)}
		if listing.UnkeptReason == "" {
			return nil, nil
		}
	}
	row = proto.CloneOf(row)
	row.Others = &api.ResultSummary{Files: int64(len(listing.Files)), UnkeptFiles: listing.UnkeptFiles, UnkeptReason: listing.UnkeptReason, SkippedFiles: listing.SkippedFiles}
	for _, file := range listing.Files {
		row.Others.SizeBytes += file.SizeBytes
	}
	return row, nil
}

// whyNoneWillCome is empty while a row's node may still send its files.
func (r *Reader) whyNoneWillCome(row *statepb.Row) string {
	l, attempt := r.leader, row.Attempt
	l.mu.Lock()
	heard := max(l.began, row.EndedAt, l.refusedAt.Load(), l.lastUpload[fsm.RowKey(row)])
	l.mu.Unlock()
	switch {
	case !MayReturn(r.view.Node(attempt.NodeId), l.Term.Now()):
		return fmt.Sprintf("node %s was gone before it had sent them", attempt.NodeName)
	case l.Term.Now()-heard > uploadSilence.Milliseconds():
		return fmt.Sprintf("node %s has not sent them", attempt.NodeName)
	}
	return ""
}
