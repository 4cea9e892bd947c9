package replica

import (
	"fmt"
	"os"

	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/diskspace"
)

// smallFilePart is the part of what is kept free up to which a file is small. Small files may use half of that,
// so a user's script still gets in when others' large files have filled the store.
const smallFilePart = 1024

// DiskUsed returns what the store takes of its disk.
func (s *Files) DiskUsed() int64 { return s.used.Load() }

// setAside takes the blocks for a file before its bytes arrive, unless that would leave too little.
// It looks again afterwards, so that files which arrive together cannot each count on the same room.
func (s *Files) setAside(temp *os.File, f File) error {
	keep := s.keptFree()
	if f.Size <= keep/smallFilePart {
		keep /= 2
	}
	if s.free()-f.Size < keep {
		return s.tooFull(f)
	}
	if err := diskspace.Allocate(temp, f.Size); err != nil {
		return fmt.Errorf("cannot stage a file: %w", err)
	}
	if s.free() < keep {
		return s.tooFull(f)
	}
	return nil
}

func (s *Files) keptFree() int64 {
	if s.KeptFree == nil {
		return 0
	}
	return s.KeptFree()
}

// CheckRoom returns ErrDiskFull unless a segment may grow by so many bytes. What is urgent may use half of
// what is kept free, as small files do: it closes a segment, or takes the place of others.
func (s *Files) CheckRoom(bytes int64, urgent bool) error {
	keep := s.keptFree()
	if urgent {
		keep /= 2
	}
	if s.free()-bytes < keep {
		return fmt.Errorf("%w: the server at %s has no more room beside Raft's reserve; have an operator free that disk", ErrDiskFull, s.Transport.Addr())
	}
	return nil
}

func (s *Files) free() int64 {
	free, _, _ := datadir.Space(s.Dir) // A disk that cannot be measured counts as full.
	return free
}

func (s *Files) tooFull(f File) error {
	if s.Transport == nil { // No server runs, as in a restore.
		return fmt.Errorf("%w: %s has no room for a file of %s; use a larger disk", ErrDiskFull, s.Dir, units.Bytes(f.Size))
	}
	return fmt.Errorf("%w: the server at %s has no room for a file of %s beside Raft's reserve; put it on shared storage, or have an operator free that disk",
		ErrDiskFull, s.Transport.Addr(), units.Bytes(f.Size))
}

func (s *Files) blocksOf(f File) int64 {
	info, err := os.Stat(s.path(f))
	if err != nil {
		return 0
	}
	return diskspace.Of(info)
}
