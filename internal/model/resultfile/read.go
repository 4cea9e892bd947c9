package resultfile

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"unicode/utf8"

	"example.com/jobtracker/api"
)

// BufferBytes is the most of a file that a Reader holds.
const BufferBytes = 1 << 20

// ErrDamaged means that a file's bytes do not have the size or the checksum that its listing gives.
var ErrDamaged = errors.New("its bytes do not match its checksum")

// Service is the two calls of ResultService.
type Service interface {
	ListResults(context.Context, *api.ListResultsRequest) (*api.ListResultsResponse, error)
	PartReader
}

// PartReader is the second of those.
type PartReader interface {
	ReadResults(context.Context, *api.ReadResultsRequest) (*api.ReadResultsResponse, error)
}

// AbsentError says why there is no file to open.
type AbsentError struct {
	Message string
	// Pending says that it may be among the files that are on their way.
	Pending bool
}

func (e *AbsentError) Error() string { return e.Message }

// Reader reads one file. Read from its start, it fails in place of giving the last bytes of one whose checksum is wrong.
// It is not safe for concurrent use.
type Reader struct {
	File *api.ResultFile

	ctx              context.Context
	service          PartReader
	jobID, attemptID string
	// offset is that of the next byte to give, which is the first of unread.
	offset int64
	unread []byte
	// digest has had the file's first bytes, as many as hashed.
	digest hash.Hash
	hashed int64
	err    error
}

// NewReader reads a file that a listing has named.
func NewReader(ctx context.Context, service PartReader, jobID, attemptID string, file *api.ResultFile) *Reader {
	return &Reader{File: file, ctx: ctx, service: service, jobID: jobID, attemptID: attemptID, digest: sha256.New()}
}

// Open finds a file that a task has left. If there is none, the error is an *AbsentError.
func Open(ctx context.Context, service Service, job string, index int64, name string) (*Reader, error) {
	if name == "" || !utf8.ValidString(job+"/"+name) {
		return nil, &AbsentError{Message: fmt.Sprintf("%.200q is not the path of a result", name)}
	}
	page, err := service.ListResults(ctx, &api.ListResultsRequest{JobId: job, Tasks: []*api.Array_Range{{First: index, Last: index}}, Path: name})
	if err != nil {
		return nil, err
	}
	task := &api.TaskResults{}
	if len(page.Tasks) > 0 {
		task = page.Tasks[0]
	}
	absent := &AbsentError{Message: fmt.Sprintf("task %d of %s has no result %.200q", index, page.JobId, name)}
	switch {
	case len(task.Files) > 0 && task.Files[0].Kind == api.ResultFile_FILE:
		return NewReader(ctx, service, page.JobId, task.AttemptId, task.Files[0]), nil
	case len(task.Files) > 0:
		absent.Message += " that is a file: that is a folder or a link"
	case page.UnsucceededTasks > 0:
		absent.Message += ", since it has not succeeded"
	case task.PendingFiles > 0:
		absent.Message, absent.Pending = absent.Message+" yet; some of its files are on their way", true
	case task.UnkeptFiles != 0:
		absent.Message += "; some of its files were not kept: " + task.UnkeptReason
	}
	return nil, absent
}

// Read implements io.Reader.
func (r *Reader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 && r.err == nil {
		if r.offset >= r.File.SizeBytes {
			return 0, io.EOF
		}
		r.unread, r.err = r.nextPart()
	}
	n := copy(p, r.unread)
	r.unread, r.offset = r.unread[n:], r.offset+int64(n)
	return n, r.err
}

func (r *Reader) nextPart() ([]byte, error) {
	part := &api.ReadResultsRequest_Part{AttemptId: r.attemptID, Position: r.File.Position + r.offset, SizeBytes: min(r.File.SizeBytes-r.offset, BufferBytes)}
	response, err := r.service.ReadResults(r.ctx, &api.ReadResultsRequest{JobId: r.jobID, Parts: []*api.ReadResultsRequest_Part{part}})
	if err != nil {
		return nil, err
	}
	if len(response.Parts) != 1 || int64(len(response.Parts[0])) != part.SizeBytes {
		return nil, fmt.Errorf("%q: %w", r.File.Path, ErrDamaged)
	}
	if r.hashed == r.offset {
		r.digest.Write(response.Parts[0])
		r.hashed += part.SizeBytes
	}
	if r.hashed == r.File.SizeBytes && hex.EncodeToString(r.digest.Sum(nil)) != r.File.Sha256 {
		return nil, fmt.Errorf("%q: %w", r.File.Path, ErrDamaged)
	}
	return response.Parts[0], nil
}

// Seek implements io.Seeker.
func (r *Reader) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += r.offset
	case io.SeekEnd:
		offset += r.File.SizeBytes
	}
	if offset < 0 {
		return r.offset, errors.New("seek to before the start of a result")
	}
	r.offset, r.unread = offset, nil
	return offset, nil
}
