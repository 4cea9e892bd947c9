package store

import (
	"context"
	"errors"
	"fmt"
	"io"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/store/replica"
	"example.com/jobtracker/internal/store/segment"
)

const (
	// smallListingBytes is always admitted, so that a node can say what it could not store.
	smallListingBytes = 4 << 10
	// maxOffset leaves room for the sums of offsets and sizes.
	maxOffset         = 1 << 62
	uploadMemoryBytes = 128 << 20
)

var uploadMemory = share.Pool{Name: "uploads on their way to the store", Limit: share.Amount{Items: share.Unlimited, Bytes: uploadMemoryBytes}, Remedy: "they take turns"}

// Stage puts a file that a user has leased on a majority of servers, unless another user's copy lies in a place already.
func (l *Leader) Stage(ctx context.Context, user string, o Object, content io.Reader) error {
	// The lease counts already.
	if err := l.MakeRoom(user, 0); err != nil {
		return err
	}
	if o.Place != "" {
		return replica.Check(o.File, content)
	}
	if err := l.checkBacklog(user, o.Size); err != nil {
		return err
	}
	l.staging.Add(user, share.One(o.Size))
	defer l.staging.Release(user, share.One(o.Size))
	if err := l.Files.Put(o.File, content); err != nil {
		return err
	}
	return l.Files.Replicate(ctx, o.File, l.Voters())
}

// Origin says whose an upload is.
type Origin struct {
	// NodeID is empty under --insecure.
	NodeID, User string
	// Logs says that it holds logs, and not results.
	Logs bool
}

// BeginUpload takes the memory for an upload that has yet to be read, or fails. A user's results do not hold up their logs.
func (l *Leader) BeginUpload(from Origin, bytes int64) (end func(), err error) {
	owner, amount := from.User, share.One(bytes)
	if from.Logs {
		owner += " (logs)"
	}
	if err := l.inFlight.Take(uploadMemory, owner, amount); err != nil {
		return nil, err
	}
	return func() { l.inFlight.Release(owner, amount) }, nil
}

// Receive stores a node's upload. After an error the node must send it again.
func (l *Leader) Receive(ctx context.Context, from Origin, upload *wirepb.Upload) (*wirepb.UploadResponse, error) {
	r := &reception{Leader: l, from: from, view: l.Machine.View(), readers: map[uint64]*Reader{}, senders: map[string]*sender{}}
	for _, piece := range upload.Pieces {
		if err := r.findSender(ctx, piece.AttemptId); err != nil {
			return nil, err
		}
	}
	written, err := r.admitAndAppend(ctx, upload.Pieces)
	if err != nil {
		return nil, err
	}
	if len(r.pieces) == 0 {
		err = l.confirm(ctx) // A leader that has been replaced may not know the attempts.
	} else {
		err = l.await(ctx, written)
	}
	if err != nil {
		return nil, err
	}
	if r.hasOthers {
		loop.Wake(l.rowsDue)
	}
	return &wirepb.UploadResponse{Refusals: r.refusals}, nil
}

// reception is one upload on its way in.
type reception struct {
	*Leader
	from      Origin
	view      *fsm.View
	admission *admission
	readers   map[uint64]*Reader
	senders   map[string]*sender

	// These are of the pieces that have been decided on.
	pieces    []segment.Piece
	refusals  []*wirepb.UploadResponse_Refusal
	bytes     int64
	hasOthers bool
}

// sender is an attempt that an upload names.
type sender struct {
	key fsm.AttemptKey
	// record is nil unless it is the upload's user's, and was placed on the upload's node.
	record  *statepb.Attempt
	refused bool
}

func (r *reception) findSender(ctx context.Context, id string) error {
	if r.senders[id] != nil {
		return nil
	}
	key, found := r.view.FindAttempt(id)
	s, job := &sender{key: key}, r.view.Job(key.Job)
	r.senders[id] = s
	if !found || job.Profile.User != r.from.User {
		return nil
	}
	if r.readers[key.Job] == nil {
		r.readers[key.Job] = r.Read(r.view, job)
	}
	record, err := r.readers[key.Job].Attempt(ctx, key)
	if record == nil || r.from.NodeID != "" && record.NodeId != r.from.NodeID {
		return err
	}
	s.record = record
	if !r.from.Logs && r.view.WaitingRow(key) != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.lastUpload[key] = r.Term.Now()
	}
	return nil
}

// admitAndAppend takes one upload of a lane at a time, so that many nodes cannot each count on the same room.
func (r *reception) admitAndAppend(ctx context.Context, pieces []*wirepb.Piece) (appended, error) {
	to := lane{user: r.from.User, class: statepb.Segment_RESULTS}
	if r.from.Logs {
		to.class = statepb.Segment_LOGS
	}
	unlock, err := r.admitting.Lock(ctx, to)
	if err != nil {
		return appended{}, err
	}
	defer unlock()
	r.admission = r.admit(to.user)
	for i, piece := range pieces {
		by := r.senders[piece.AttemptId]
		if by.refused {
			continue
		}
		if err := r.take(ctx, by, piece); err != nil {
			_, spent := errors.AsType[*ShareSpent](err)
			by.refused = true
			r.refusals = append(r.refusals, &wirepb.UploadResponse_Refusal{Piece: int32(i), Reason: err.Error(), Unwanted: !spent})
		}
	}
	if len(r.pieces) == 0 {
		return appended{}, nil
	}
	if err := r.MakeRoom(to.user, r.bytes); err != nil {
		return appended{}, err
	}
	return r.append(ctx, to, r.pieces)
}

func isLog(stream wirepb.Stream) bool {
	return stream == wirepb.Stream_STDOUT || stream == wirepb.Stream_STDERR
}

func isListing(stream wirepb.Stream) bool {
	return stream == wirepb.Stream_OUTPUTS || stream == wirepb.Stream_OTHERS
}

func isResult(stream wirepb.Stream) bool { return stream == wirepb.Stream_CONTENT || isListing(stream) }

// isWellFormed is for a piece in an upload of logs, or else of results.
func isWellFormed(piece *wirepb.Piece, logs bool) bool {
	switch {
	case logs && !isLog(piece.Stream), !logs && !isResult(piece.Stream):
		return false
	case min(piece.Offset, piece.BytesAhead) < 0, max(piece.Offset, piece.BytesAhead) > maxOffset/2:
		return false
	case isListing(piece.Stream):
		return len(piece.Data) <= wirepb.MaxListingBytes
	}
	return len(piece.Data) > 0 && len(piece.Data) <= wirepb.MaxPieceBytes
}

func (r *reception) take(ctx context.Context, by *sender, piece *wirepb.Piece) error {
	size := int64(len(piece.Data))
	switch {
	case by.record == nil:
		return fmt.Errorf("%.64s is gone, or was not placed on this node", piece.AttemptId)
	case !isWellFormed(piece, r.from.Logs):
		return errors.New("the piece is malformed")
	case r.from.Logs:
	case by.record.End != nil && by.record.End.Outcome != api.Attempt_SUCCEEDED:
		return fmt.Errorf("%s did not win", piece.AttemptId)
	case !isListing(piece.Stream) || size > smallListingBytes:
		spared := isListing(piece.Stream) && r.admission.sparesListing(size)
		if err := r.admission.take(ctx, size, piece.BytesAhead, piece.Undeclared && !spared); err != nil {
			return err
		}
	}
	if isListing(piece.Stream) {
		// The fullest counts, since a node that has restarted may list again what it has sent and removed.
		r.pieces = append(r.pieces, r.recordPiece(r.from.User, by.key, piece.Stream, piece.Offset+1, piece.Data))
	} else {
		r.pieces = append(r.pieces, r.bytesPiece(r.from.User, by.key, piece.Stream, piece.Offset, piece.Data))
	}
	r.bytes += size
	r.hasOthers = r.hasOthers || piece.Stream == wirepb.Stream_OTHERS
	return nil
}
