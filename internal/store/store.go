package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"path/filepath"
	"slices"
	"sync/atomic"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store/external"
	"example.com/jobtracker/internal/store/replica"
)

// Config describes one server's part of the store. Work on the data folder of a stopped server needs only DataDir.
type Config struct {
	DataDir string
	// URL is --store.
	URL       string
	Machine   *fsm.Machine
	Transport *transport.Transport
	// Servers returns the advertised addresses of all servers, and Voters of those that count towards a majority.
	Servers, Voters func() []string
	// Sealer is nil under --insecure.
	Sealer *auth.Sealer
	// These are as in replica.Config.
	KeptFree func() int64
	DiskHook func(step string) error
	Log      *slog.Logger
}

// Store is one server's part of the store.
type Store struct {
	Config
	Files   *replica.Files
	Growing *replica.Growing
	Places  *external.Places

	leader atomic.Pointer[Leader]
	keeps  keeps
	// These are for Health.
	lacking      atomic.Int64
	growingBytes atomic.Int64
	unseen       problem
}

// Open clears what a crash left unfinished, and starts nothing: see Follow and Lead.
func Open(config Config) (s *Store, err error) {
	s = &Store{Config: config}
	if s.Places, err = external.Open(config.URL); err != nil {
		return nil, fmt.Errorf("--store: %w", err)
	}
	s.Files, err = replica.New(replica.Config{Dir: filepath.Join(config.DataDir, "files"), Transport: config.Transport, KeptFree: config.KeptFree, DiskHook: config.DiskHook, Logger: config.Log})
	if err != nil {
		return nil, err
	}
	s.Growing, err = replica.NewGrowing(s.Files, filepath.Join(config.DataDir, "segments"))
	return s, err
}

// Close waits for the copies that go on in the background.
func (s *Store) Close() {
	_ = s.Files.Close() // It never fails.
	s.Places.Close()
}

// DiskUsed returns what the store takes of this server's disk.
func (s *Store) DiskUsed() int64 { return s.Files.DiskUsed() + s.growingBytes.Load() }

// Object is a file of the store that is whole: a staged file that has been uploaded, or a sealed segment.
type Object struct {
	replica.File
	// Place is "" for the servers' disks.
	Place string
	// Segment is nil for a staged file.
	Segment *statepb.Segment
}

// Staged returns the object of a staged file.
func Staged(file *statepb.File) Object {
	return Object{File: replica.File{Digest: file.Sha256, Generation: file.Generation, Size: file.SizeBytes}, Place: file.Place}
}

func sealedObject(s *statepb.Segment) Object {
	return Object{File: replica.File{Digest: s.Sha256, Generation: s.Generation, Size: s.SizeBytes}, Place: s.Place, Segment: s}
}

// GrowingName names a segment's copies while it is open.
func GrowingName(s *statepb.Segment) replica.GrowingName {
	return replica.GrowingName{Epoch: s.Epoch, ID: s.Id}
}

// Objects yields all that a state has.
func Objects(view *fsm.View) iter.Seq[Object] {
	return func(yield func(Object) bool) {
		for file := range view.Files() {
			if slices.ContainsFunc(file.Holds, (*statepb.File_Hold).GetStored) && !yield(Staged(file)) {
				return
			}
		}
		for segment := range view.Segments() {
			if fsm.IsSealed(segment) && !yield(sealedObject(segment)) {
				return
			}
		}
	}
}

// OpenObject reads an object from wherever it is. What comes from a place is not checked against its digest.
// The error is replica.ErrNotFound if nobody who answers has it.
func (s *Store) OpenObject(ctx context.Context, o Object) (io.ReadCloser, error) {
	if o.Segment != nil {
		s.Growing.Finish(GrowingName(o.Segment), o.File)
	}
	var outside error
	if o.Place != "" && !s.Files.Has(o.File) {
		var content io.ReadCloser
		if content, outside = s.Places.Read(ctx, o.Place, o.File, 0, -1); outside == nil {
			return content, nil
		}
	}
	file, err := s.Files.OpenOrFetch(ctx, o.File, s.Servers())
	switch {
	case err == nil:
		return file, nil
	case outside != nil && !errors.Is(outside, replica.ErrNotFound):
		return nil, outside
	}
	return nil, errors.Join(outside, err)
}

// Health is what one server knows of the store's soundness.
type Health struct {
	// Lacking counts the objects that belong on its disk, and are not there or are damaged.
	Lacking int64
	// Lost counts those that their place does not have. Only a leader knows.
	Lost     int64
	Problems []Problem
}

// Problem is a kind of work that fails, with what an operator can do about it.
type Problem struct{ Text, Fix string }

// Health costs nothing: it gives what the loops last found.
func (s *Store) Health() Health {
	health := Health{Lacking: s.lacking.Load()}
	add := func(p *problem, fix string) {
		if text := p.get(); text != "" {
			health.Problems = append(health.Problems, Problem{text, fix})
		}
	}
	add(&s.unseen, "give every server the same credentials for --store, or mount its folder at the same path on each")
	l := s.leader.Load()
	if l == nil {
		return health
	}
	health.Lost = l.lost.Load()
	add(&l.unwritable, "bring back the servers that are down, or free their disks; tasks with declared outputs wait meanwhile")
	add(&l.unrecoverable, "bring back the servers that are down, or free their disks")
	add(&l.uncleared, "let the servers list and delete there; on S3 that takes s3:ListBucketMultipartUploads and s3:AbortMultipartUpload")
	if s.Machine.View().Version() == 1 {
		add(&l.unmovable, "upgrade every member, then run `jobtracker cluster upgrade --finalize`")
	} else {
		add(&l.unmovable, "mend that place, or the servers' credentials for it; the move resumes by itself")
	}
	return health
}

// problem is why a kind of work last failed, until it next succeeds.
type problem struct{ text atomic.Pointer[string] }

func (p *problem) get() string {
	if text := p.text.Load(); text != nil {
		return *text
	}
	return ""
}

// note takes the outcome of some work, and logs the first failure of a run.
func (p *problem) note(log *slog.Logger, what string, err error) {
	switch {
	case err == nil:
		p.text.Store(nil)
	case errors.Is(err, context.Canceled):
	case p.text.Swap(new(what+": "+err.Error())) == nil:
		log.Warn(what, "error", err)
	}
}
