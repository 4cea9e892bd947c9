package replica

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"example.com/jobtracker/internal/base/loop"
)

const (
	// scrubAfter is how often a copy that nobody opens, and that looks unchanged, is read for decay.
	scrubAfter = 24 * time.Hour
	// scrubRest keeps that to a tenth of the time.
	scrubRest = 9
)

// List returns the files of which there is a copy here, sound or not, with no sizes.
func (s *Files) List() (files []File) {
	entries, err := os.ReadDir(s.Dir)
	if err != nil {
		s.Logger.Warn("cannot list the store's files", "error", err)
	}
	for _, entry := range entries {
		if f, ours := ParseName(entry.Name()); ours {
			files = append(files, f)
		}
	}
	return files
}

// Exists reports whether there is a copy here, sound or not.
func (s *Files) Exists(f File) bool {
	_, err := os.Stat(s.path(f))
	return err == nil
}

// Remove deletes this server's copy of a file.
func (s *Files) Remove(f File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeLocked(f)
}

// Lacking returns those of the wanted files that are absent, or known to be damaged.
func (s *Files) Lacking(wanted []File) (lacking []File) {
	present := map[File]bool{}
	for _, f := range s.List() {
		present[f] = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.damaged {
		f, _ := ParseName(name)
		delete(present, f)
	}
	for _, f := range wanted {
		if !present[File{Digest: f.Digest, Generation: f.Generation}] {
			lacking = append(lacking, f)
		}
	}
	return lacking
}

// FetchAll fetches files from peers, and tells after each how many are still lacking. It returns nil if it got all,
// and ErrLost only if that is true of all the rest.
func (s *Files) FetchAll(ctx context.Context, files []File, peers []string, progress func(lacking int)) error {
	var worst error
	lacking, silent := len(files), map[string]bool{}
	for _, f := range files {
		if err := ctx.Err(); err != nil {
			return err
		}
		file, err := s.openOrFetch(ctx, f, peers, silent)
		if err != nil {
			if worst == nil || errors.Is(worst, ErrLost) {
				worst = err
			}
			continue
		}
		file.Close()
		lacking--
		progress(lacking)
	}
	if lacking > 0 {
		return fmt.Errorf("%d of the store's files are lacking: %w", lacking, worst)
	}
	return nil
}

// Suspect has the next Scrub or Open read this server's copy of a file, however lately that was found sound.
func (s *Files) Suspect(f File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.verified, f.Name())
}

// Scrub reads each copy that has changed, or has not been read for long. Those that are damaged are lacking from then on.
func (s *Files) Scrub(ctx context.Context) {
	var owed time.Duration
	for _, f := range s.List() {
		began := time.Now()
		s.scrub(f)
		owed += scrubRest * time.Since(began)
		if owed > 10*time.Millisecond {
			if !loop.Sleep(ctx, owed) {
				return
			}
			owed = 0
		}
	}
}

func (s *Files) scrub(f File) {
	file, err := os.Open(s.path(f))
	if err != nil {
		return // It has been removed meanwhile.
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil {
		f.Size = info.Size()
		_ = s.verify(file, f, scrubAfter) // It notes what it finds.
	}
}
