package upload

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/executor/results"
	"example.com/jobtracker/internal/model/wirepb"
)

// An attempt's outputs and its other files each have a range of positions, both below 2^53, which JSON's readers hold exactly.
// Content begins at random in the first half of its range, so that what a restarted node manager sends does not mix with
// what the last one did, should a file have changed between.
const positionsPerKind = 1 << 52

// maxNamedBytes leaves room for the store's reason in an attempt's diagnostics.
const maxNamedBytes = 256

// files sends some results: their content, one file after another, and then their listing.
type files struct {
	id       string
	declared bool
	// find gives the files, at the first use.
	find func() ([]results.File, *api.TaskResults)
	// status is nil for files that nobody waits for.
	status func(fraction float64, text string)
	done   func(error)
	// abandoned is why the rest is not to be sent.
	abandoned atomic.Pointer[string]

	// waiting have yet to be read to their ends. The first of them may be open.
	waiting []results.File
	open    io.ReadCloser
	listing *api.TaskResults
	// position is that of the next byte. end is past the last, if every file can be read.
	first, position, end int64
	// sent is the last pieces, and listed says that the listing was among them.
	sent    []*wirepb.Piece
	listed  bool
	failure error
}

// SendOutputs sends an attempt's declared outputs. done gets nil once they are stored, or the reason that they never will be.
func (u *Uploader) SendOutputs(a Attempt, outputs []results.File, status func(fraction float64, text string), done func(error)) {
	find := func() ([]results.File, *api.TaskResults) { return outputs, &api.TaskResults{} }
	u.add(a, outputsKind, &files{id: a.ID, declared: true, find: find, status: status, done: done})
}

// DropOutputs reports whether there were any left to send.
func (u *Uploader) DropOutputs(id string) bool { return u.drop(id, outputsKind) }

// SendOthers sends the files that nobody declared, as many as the store takes, and says in their listing which it did not.
func (u *Uploader) SendOthers(a Attempt, find func() results.Found, done func()) {
	u.add(a, othersKind, &files{id: a.ID, done: func(error) { done() }, find: func() ([]results.File, *api.TaskResults) {
		found := find()
		return found.Others, found.LeftOut
	}})
}

// AbandonOthers gives up those that have not been sent, whose folder may go at once.
func (u *Uploader) AbandonOthers(id, reason string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if e := u.entries[entryKey{id, othersKind}]; e != nil {
		e.source.(*files).abandoned.Store(&reason)
	}
}

func (f *files) begin() {
	f.waiting, f.listing = f.find()
	f.first = rand.Int64N(positionsPerKind / 2)
	if !f.declared {
		f.first += positionsPerKind
	}
	f.position, f.end = f.first, f.first
	for _, file := range f.waiting {
		f.end += file.SizeBytes
	}
}

func (f *files) next(limit int) []*wirepb.Piece {
	if f.listing == nil {
		f.begin()
	}
	if reason := f.abandoned.Load(); reason != nil {
		f.giveUpFrom(f.position, *reason)
	}
	f.sent = nil
	for limit > 0 && len(f.waiting) > 0 && f.failure == nil {
		piece := f.nextContent()
		if len(piece.Data) > 0 {
			f.sent = append(f.sent, piece)
		}
		limit -= len(piece.Data)
	}
	if f.failure != nil {
		return nil
	}
	if len(f.waiting) == 0 {
		stream := wirepb.Stream_OTHERS
		if f.declared {
			stream = wirepb.Stream_OUTPUTS
		}
		encoded, _ := proto.Marshal(f.listing) // Package results leaves only valid text.
		f.sent, f.listed = append(f.sent, &wirepb.Piece{AttemptId: f.id, Stream: stream, Offset: int64(len(f.listing.Files)), Data: encoded, Undeclared: !f.declared}), true
	}
	return f.sent
}

// nextContent packs small files into one piece. A file that needs more than one begins its own, so that its refusal costs no other.
func (f *files) nextContent() *wirepb.Piece {
	piece := &wirepb.Piece{AttemptId: f.id, Stream: wirepb.Stream_CONTENT, Offset: f.position, Undeclared: !f.declared}
	for len(f.waiting) > 0 && f.failure == nil {
		file := f.waiting[0]
		if f.open == nil {
			file.Position = f.position
		}
		left, room := file.Position+file.SizeBytes-f.position, int64(wirepb.MaxPieceBytes-len(piece.Data))
		if left > room && len(piece.Data) > 0 {
			break
		}
		var err error
		if file.Kind == api.ResultFile_FILE {
			piece.Data, err = f.read(file, piece.Data, int(min(left, room)), left <= room)
		}
		f.position = piece.Offset + int64(len(piece.Data))
		if err == nil && left > room {
			piece.BytesAhead = left - room
			break
		}
		f.finishFile(err)
	}
	if f.declared {
		piece.BytesAhead = f.end - f.position
	}
	return piece
}

// read appends some bytes of a file.
func (f *files) read(file results.File, data []byte, size int, last bool) (_ []byte, err error) {
	if f.open == nil {
		if f.open, err = file.Open(); err != nil {
			return data, err
		}
	}
	longer := slices.Grow(data, size)[:len(data)+size]
	if _, err := io.ReadFull(f.open, longer[len(data):]); err != nil {
		return data, err
	}
	if last {
		// The read that finds its end also finds whether it has changed.
		if _, err := f.open.Read(nil); !errors.Is(err, io.EOF) {
			return data, err
		}
	}
	return longer, nil
}

func (f *files) finishFile(err error) {
	file := f.waiting[0]
	f.waiting = f.waiting[1:]
	f.close()
	switch {
	case err == nil:
		f.listing.Files = append(f.listing.Files, file.ResultFile)
	case f.declared:
		f.failure = fmt.Errorf("%q cannot be read: %w", file.Path, err)
	default:
		results.Unkept(f.listing, file.Path, "they could not be read: "+err.Error())
	}
}

// giveUpFrom counts as unkept all files that are not whole before a position.
func (f *files) giveUpFrom(position int64, reason string) {
	f.close()
	f.listing.Files = slices.DeleteFunc(f.listing.Files, func(file *api.ResultFile) bool {
		cut := file.SizeBytes > 0 && file.Position+file.SizeBytes > position || position < f.first
		if cut {
			results.Unkept(f.listing, file.Path, reason)
		}
		return cut
	})
	for _, file := range f.waiting {
		results.Unkept(f.listing, file.Path, reason)
	}
	f.waiting = nil
}

func (f *files) answered(refusal *wirepb.UploadResponse_Refusal) (finished bool) {
	sent := f.sent
	f.sent = nil
	switch {
	case refusal != nil && refusal.Unwanted:
		f.failure = errors.New(refusal.Reason)
	case refusal != nil && f.declared:
		f.failure = fmt.Errorf("the store has no room for %s: %s", f.describe(), refusal.Reason)
	case refusal != nil && sent[refusal.Piece].Stream == wirepb.Stream_OTHERS && len(f.listing.Files) == 0:
		f.failure = errors.New(refusal.Reason) // There is no less to say.
	case refusal != nil:
		// If it is the listing that does not fit, one with no files does.
		cut := int64(-1)
		if refused := sent[refusal.Piece]; refused.Stream == wirepb.Stream_CONTENT {
			cut = refused.Offset
		}
		f.giveUpFrom(cut, refusal.Reason)
		f.listed = false
	}
	if f.failure != nil || f.listed {
		f.done(f.failure)
		return true
	}
	f.report("")
	return false
}

// describe names the largest file, which is the one to do something about.
func (f *files) describe() string {
	all := slices.Clone(f.listing.Files)
	for _, file := range f.waiting {
		all = append(all, file.ResultFile)
	}
	largest := slices.MaxFunc(all, func(a, b *api.ResultFile) int { return cmp.Compare(a.SizeBytes, b.SizeBytes) })
	name := strconv.Quote(units.Cut(largest.Path, maxNamedBytes))
	if len(all) == 1 {
		return name
	}
	return fmt.Sprintf("%s and %d more", name, len(all)-1)
}

func (f *files) delayed(err error) {
	if f.abandoned.Load() != nil {
		f.close() // An open file would keep its blocks from a disk that needs them.
	}
	f.report("waiting for the store: " + err.Error())
}

func (f *files) report(trouble string) {
	switch stored, all := f.position-f.first, f.end-f.first; {
	case f.status == nil:
	case trouble != "":
		f.status(0, trouble)
	default:
		f.status(float64(stored)/float64(max(all, 1)), fmt.Sprintf("storing its outputs: %s of %s", units.Bytes(stored), units.Bytes(all)))
	}
}

func (f *files) close() {
	if f.open != nil {
		f.open.Close()
		f.open = nil
	}
}
