package rewind

import (
	"context"
	"io"
	"maps"
	"slices"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/backup"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/internal/store/replica"
	"example.com/jobtracker/internal/store/segment"
)

// folder is the store's part of a stopped server's data folder.
type folder struct{ *store.Store }

// Put implements backup.Keeper.
func (f folder) Put(file replica.File, content io.Reader) error { return f.Files.Put(file, content) }

// PutOpen implements backup.Keeper.
func (f folder) PutOpen(name replica.GrowingName, content io.Reader) error {
	f.Growing.Remove(name) // A restore that failed may have left one.
	return f.Growing.Extend(name, 0, content)
}

// soundCopies reads all that the folder has of a state's store. progress is told how many bytes are done.
func (f folder) soundCopies(view *fsm.View, progress func(done, total int64)) (backup.Copies, error) {
	copies := backup.NewCopies()
	var done, total int64
	for o := range store.Objects(view) {
		total += o.Size
	}
	for o := range store.Objects(view) {
		if f.Files.Has(o.File) || f.hasUnderOpenName(o) {
			copies.Whole[o.File] = true
		}
		done += o.Size
		progress(done, total)
	}
	names := f.Growing.List()
	for _, open := range backup.OpenSegments(view) {
		name := store.GrowingName(open)
		if !slices.Contains(names, name) {
			continue
		}
		size, err := f.soundBytes(name)
		if err != nil {
			return copies, err
		}
		copies.Open[name] = size
	}
	return copies, nil
}

// hasUnderOpenName is true of a segment that was sealed just before the server stopped. The server renames it when it starts.
func (f folder) hasUnderOpenName(o store.Object) bool {
	if o.Segment == nil {
		return false
	}
	content, err := f.Growing.Open(context.Background(), "", store.GrowingName(o.Segment), 0)
	if err != nil {
		return false
	}
	defer content.Close()
	return replica.Check(o.File, content) == nil
}

func (f folder) soundBytes(name replica.GrowingName) (int64, error) {
	content, err := f.Growing.Open(context.Background(), "", name, 0)
	if err != nil {
		return 0, err
	}
	defer content.Close()
	var scanner segment.Scanner
	err = scanner.Scan(content, func(segment.Piece) error { return nil })
	return scanner.Offset, err
}

// sortFiles returns the digests for fsm.Rewind. What lies under --store is in neither, unless there is a copy of it.
func sortFiles(view *fsm.View, copies backup.Copies) (lost, onDisk map[string]bool) {
	lost, onDisk = map[string]bool{}, map[string]bool{}
	for o := range store.Objects(view) {
		if copies.Whole[o.File] {
			onDisk[o.Digest] = true
		} else if o.Place == "" {
			lost[o.Digest] = true
		}
	}
	return lost, onDisk
}

// jobsWithPiecesIn returns the IDs of the jobs that have pieces in some sealed segments. The state does not know whose an open one has.
func jobsWithPiecesIn(view *fsm.View, digests map[string]bool) (ids []string) {
	seqs := map[uint64]bool{}
	for sealed := range view.Segments() {
		if digests[sealed.Sha256] {
			for _, seq := range sealed.Jobs {
				seqs[seq] = true
			}
		}
	}
	for _, seq := range slices.Sorted(maps.Keys(seqs)) {
		if job := view.Job(seq); job != nil {
			ids = append(ids, fsm.JobID(job).String())
		}
	}
	return ids
}
