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
	smallListingBytes = 16 << 10
	// maxOffset leaves room for the sums of offsets and sizes.
	maxOffset = 1 << 62
)

var uploadMemory = share.Pool{Name: "uploads on their way to the store", Limit: share.Amount{Items: share.Unlimited, Bytes: 128 << 20}, Remedy: "they take turns"}

// Stage puts a file that a user has leased on a majority of servers, unless another user's copy lies in a place already.
func (l *Leader) Stage(ctx context.Context, user string, o Object, content io.Reader) error {
	// The lease counts already.
	if err := l.MakeRoom(user, 0); err != nil {
		return err
	}
	if o.Place != "" {
		return replica.Check(o.File, content)
	}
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
	r := &reception{Leader: l, from: from, view: l.Machine.View(), admission: l.admit(from.User), readers: map[uint64]*Reader{}, attempts: map[string]*sender{}}
	response := &wirepb.UploadResponse{}
	for i, piece := range upload.Pieces {
		by, err := r.senderOf(ctx, piece.AttemptId)
		if err != nil {
			return nil, err
		} else if by.refused {
			continue
		}
		if err := r.take(ctx, by, piece); err != nil {
			_, spent := errors.AsType[*ShareSpent](err)
			by.refused = true
			response.Refusals = append(response.Refusals, &wirepb.UploadResponse_Refusal{Piece: int32(i), Reason: err.Error(), Unwanted: !spent})
		}
	}
	if len(r.pieces) == 0 {
		return response, l.Confirm(ctx) // A leader that has been replaced may not know the attempts.
	}
	to := lane{user: from.User, class: statepb.Segment_RESULTS}
	if from.Logs {
		to.class = statepb.Segment_LOGS
	}
	if err := l.MakeRoom(from.User, r.bytes); err != nil {
		return nil, err
	}
	if err := l.write(ctx, to, r.pieces); err != nil {
		return nil, err
	}
	if r.hasOthers {
		loop.Wake(l.rowsDue)
	}
	return response, nil
}

// reception is one upload on its way in.
type reception struct {
	*Leader
	from      Origin
	view      *fsm.View
	admission *admission
	readers   map[uint64]*Reader
	attempts  map[string]*sender

	pieces    []segment.Piece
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

func (r *reception) senderOf(ctx context.Context, id string) (*sender, error) {
	if known := r.attempts[id]; known != nil {
		return known, nil
	}
	key, found := r.view.FindAttempt(id)
	s, job := &sender{key: key}, r.view.Job(key.Job)
	r.attempts[id] = s
	if !found || job.Profile.User != r.from.User {
		return s, nil
	}
	if r.readers[key.Job] == nil {
		r.readers[key.Job] = r.Read(r.view, job)
	}
	record, err := r.readers[key.Job].Attempt(ctx, key)
	if record != nil && (r.from.NodeID == "" || record.NodeId == r.from.NodeID) {
		s.record = record
		r.mu.Lock()
		r.lastUpload[record.NodeId] = r.Term.Now()
		r.mu.Unlock()
	}
	return s, err
}

func (r *reception) take(ctx context.Context, by *sender, piece *wirepb.Piece) error {
	size := int64(len(piece.Data))
	isLog := piece.Stream == wirepb.Stream_STDOUT || piece.Stream == wirepb.Stream_STDERR
	isListing := isResult(piece.Stream) && piece.Stream != wirepb.Stream_CONTENT
	switch {
	case by.record == nil:
		return fmt.Errorf("%.64s is gone, or was not placed on this node", piece.AttemptId)
	case isLog != r.from.Logs || !isLog && !isResult(piece.Stream) || size == 0 && !isListing || size > wirepb.MaxListingBytes ||
		min(piece.Offset, piece.BytesAhead) < 0 || max(piece.Offset, piece.BytesAhead) > maxOffset/2:
		return errors.New("the piece is malformed")
	case isLog:
	case by.record.End != nil && by.record.End.Outcome != api.Attempt_SUCCEEDED:
		return fmt.Errorf("%s did not win", piece.AttemptId)
	case !isListing || size > smallListingBytes:
		if err := r.admission.take(ctx, size, piece.BytesAhead, piece.Undeclared); err != nil {
			return err
		}
	}
	if isListing {
		r.pieces = append(r.pieces, r.recordPiece(r.from.User, by.key, piece.Stream, 1, piece.Data))
	} else {
		r.pieces = append(r.pieces, r.bytesPiece(r.from.User, by.key, piece.Stream, piece.Offset, piece.Data))
	}
	r.bytes, r.hasOthers = r.bytes+size, r.hasOthers || piece.Stream == wirepb.Stream_OTHERS
	return nil
}
