package staging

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
func (s *Store) DiskUsed() int64 { return s.used.Load() }

// setAside takes the blocks for a file before its bytes arrive, unless that would leave too little.
// It looks again afterwards, so that files which arrive together cannot each count on the same room.
func (s *Store) setAside(temp *os.File, f File) error {
	var keep int64
	if s.KeptFree != nil {
		keep = s.KeptFree()
	}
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

func (s *Store) free() int64 {
	free, _, _ := datadir.Space(s.Dir) // A disk that cannot be measured counts as full.
	return free
}

func (s *Store) tooFull(f File) error {
	return fmt.Errorf("%w: the server at %s has no room for a file of %s beside Raft's reserve; put it on shared storage, or have an operator free that disk",
		ErrDiskFull, s.Transport.Addr(), units.Bytes(f.Size))
}

func (s *Store) blocksOf(f File) int64 {
	info, err := os.Stat(s.path(f))
	if err != nil {
		return 0
	}
	return diskspace.Of(info)
}
