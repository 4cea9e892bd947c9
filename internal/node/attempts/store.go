package attempts

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/boltfile"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/results"
	"example.com/jobtracker/internal/node/prepare"
	"example.com/jobtracker/internal/node/upload"
)

const (
	stateFile   = "node.db"
	stateFormat = 1
)

var (
	metaBucket     = []byte("meta")
	attemptsBucket = []byte("attempts")
	metaKey        = []byte("node")
)

// Store is the node's state file. Only the incarnation is written before it is used; attempts are written behind,
// in batches. That is safe because a new incarnation never starts what was placed on an old one.
type Store struct {
	db   *bbolt.DB
	hook func(string) error
	// meta is as of the start of this incarnation, which was at began.
	meta             meta
	began, lastWrite time.Time
	// loaded is what the file held, until New takes it.
	loaded map[string]record

	mu sync.Mutex
	// unsaved is for the next write. A nil record is to be deleted.
	unsaved map[string]*record
}

type meta struct {
	Format      int
	Incarnation uint64
	// Uptime is how long node managers have run in this folder. Ages are measured by it, so no wall clock matters.
	Uptime time.Duration
	// Attempts is the number of records, which shows if a page of them is lost.
	Attempts int
	// Address is the one that the latest incarnation advertised.
	Address string `json:",omitempty"`
}

// record is what is stored of an attempt. As it is at the start, it is also the attempt's note to the supervisor.
type record struct {
	User        string        `json:",omitempty"`
	RanAs       prepare.RanAs `json:",omitzero"`
	Allocated   allocation    `json:"Holds,omitzero"`
	Streaming   bool          `json:",omitempty"`
	YARN        bool          `json:",omitempty"`
	KeepsOutput bool          `json:",omitempty"`
	// Piped says that a reader wants all of its output, and has neither had that nor gone.
	Piped bool `json:",omitempty"`
	// FilledDisk says why the node has stopped it, if it has.
	FilledDisk string  `json:",omitempty"`
	Logs       logEnds `json:",omitzero"`
	// OwesLogs says that the store has yet to get some of its logs, which it has up to LogsStored.
	OwesLogs   bool           `json:",omitempty"`
	LogsStored upload.Cursors `json:",omitzero"`
	// Results is set while the store may have yet to get some of its files.
	Results *results.Rule `json:",omitempty"`
	// End is its encoded report, until that is acknowledged.
	End []byte `json:",omitempty"`
	// Retired says that only its logs remain, since the uptime RetiredAt.
	Retired   bool          `json:",omitempty"`
	RetiredAt time.Duration `json:",omitempty"`
	LogBytes  int64         `json:",omitempty"`
	// Ended is kept for a retired YARN container, whose master may still ask.
	Ended ending `json:",omitzero"`
}

type ending struct {
	Outcome  api.Attempt_Outcome
	ExitCode int32
}

// errNewerFormat is not damage.
var errNewerFormat = errors.New("run the newer version that wrote it")

// OpenStore reads the state file and checks it.
func OpenStore(dir *datadir.Dir, hook func(string) error) (*Store, error) {
	path := dir.Path(stateFile)
	// The file is made before the node joins a cluster, so a member without it has lost it.
	fresh := dir.ClusterID() == ""
	if info, err := os.Stat(path); !fresh && errors.Is(err, fs.ErrNotExist) {
		return nil, dir.Damaged(path, errors.New("it is missing"))
	} else if !fresh && err == nil && info.Size() == 0 {
		return nil, dir.Damaged(path, errors.New("it is empty"))
	}
	// A fresh node's file holds no attempts, and its first write may have been cut short.
	_, err := boltfile.Verify(path, nil)
	if fresh && err != nil {
		err = os.RemoveAll(path)
	}
	s := &Store{hook: hook, loaded: map[string]record{}, unsaved: map[string]*record{}}
	if err == nil {
		err = s.load(path, fresh)
	}
	if err == nil {
		return s, nil
	}
	if s.db != nil {
		s.db.Close()
	}
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("another program has locked %s; stop that first", path)
	}
	if errors.Is(err, errNewerFormat) || errors.Is(err, fs.ErrPermission) || executor.IsNodeFault(err) && !errors.Is(err, syscall.EIO) {
		return nil, fmt.Errorf("cannot use %s: %w", path, err)
	}
	return nil, dir.Damaged(path, err)
}

// Close releases the file.
func (s *Store) Close() { s.db.Close() }

// Path is that of the file.
func (s *Store) Path() string { return s.db.Path() }

// Latest returns the number of the latest incarnation, and the address that it advertised.
func (s *Store) Latest() (incarnation uint64, address string) {
	return s.meta.Incarnation, s.meta.Address
}

func (s *Store) uptime() time.Duration { return s.meta.Uptime + time.Since(s.began) }

// BeginIncarnation waits out a disk that is full, since attempts may be waiting to be adopted.
func (s *Store) BeginIncarnation(ctx context.Context, address string, now time.Time, log *slog.Logger) error {
	// A folder restored from a backup or a machine's snapshot must not repeat a number, or it would start that
	// incarnation's attempts again. The clock puts it ahead of them; if the clock is wrong, chance keeps it apart.
	// Chance adds at most a millisecond, which is less than any two starts lie apart.
	s.meta.Format, s.meta.Address = stateFormat, address
	s.meta.Incarnation = max(s.meta.Incarnation, uint64(max(now.UnixNano(), 0))) + 1 + rand.Uint64N(1<<20)
	for tries := 0; ; tries++ {
		err := s.write(nil, s.meta.Uptime)
		if err == nil {
			s.began, s.lastWrite = time.Now(), time.Now()
			return datadir.SyncDir(filepath.Dir(s.db.Path()))
		} else if !executor.IsNodeFault(err) {
			return err
		}
		if tries%60 == 0 {
			log.Warn("waiting for the disk to take writes", "file", s.db.Path(), "error", err)
		}
		if !loop.Sleep(ctx, time.Second) {
			return err
		}
	}
}

func (s *Store) load(path string, fresh bool) error {
	return boltfile.Survive(func() (err error) {
		if s.db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, FreelistType: bbolt.FreelistMapType}); err != nil {
			return err
		}
		return s.db.View(func(tx *bbolt.Tx) error {
			metas, attempts := tx.Bucket(metaBucket), tx.Bucket(attemptsBucket)
			if metas == nil && fresh {
				return nil
			} else if metas == nil || attempts == nil {
				return errors.New("it holds no state")
			}
			if err := decode(metaKey, metas.Get(metaKey), &s.meta); err != nil {
				return err
			}
			if s.meta.Format > stateFormat {
				return fmt.Errorf("it has format %d, and this jobtracker reads up to %d; %w", s.meta.Format, stateFormat, errNewerFormat)
			}
			err := attempts.ForEach(func(key, value []byte) error {
				var r record
				err := decode(key, value, &r)
				s.loaded[string(key)] = r
				return err
			})
			if err == nil && len(s.loaded) != s.meta.Attempts {
				err = fmt.Errorf("it holds %d attempts of %d", len(s.loaded), s.meta.Attempts)
			}
			return err
		})
	})
}

func (s *Store) put(id string, r *record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsaved[id] = r
}

// flush writes what was put, or keeps it for the next call. With no change it still writes, for the
// uptime, now and then and at the last call. Only one goroutine may call it.
func (s *Store) flush(last bool) error {
	s.mu.Lock()
	changes := s.unsaved
	s.unsaved = map[string]*record{}
	s.mu.Unlock()
	if len(changes) == 0 && !last && time.Since(s.lastWrite) <= 10*time.Minute {
		return nil
	}
	if err := s.write(changes, s.uptime()); err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		maps.Copy(changes, s.unsaved)
		s.unsaved = changes
		return fmt.Errorf("cannot write %s: %w", s.Path(), err)
	}
	s.lastWrite = time.Now()
	return nil
}

// write stores records, and deletes those that are nil.
func (s *Store) write(changes map[string]*record, uptime time.Duration) error {
	if err := s.hook("state"); err != nil {
		return err
	}
	next := s.meta
	next.Uptime = uptime
	return boltfile.Survive(func() error {
		return s.db.Update(func(tx *bbolt.Tx) error {
			metas, metasErr := tx.CreateBucketIfNotExists(metaBucket)
			attempts, err := tx.CreateBucketIfNotExists(attemptsBucket)
			if err := errors.Join(metasErr, err); err != nil {
				return err
			}
			// The count is read anew, since bbolt keeps a commit that failed only at its last sync.
			var stored meta
			if encoded := metas.Get(metaKey); encoded != nil {
				if err := decode(metaKey, encoded, &stored); err != nil {
					return err
				}
			}
			next.Attempts = stored.Attempts
			for id, r := range changes {
				key := []byte(id)
				if attempts.Get(key) != nil {
					next.Attempts--
				}
				if r == nil {
					err = attempts.Delete(key)
				} else {
					next.Attempts++
					err = attempts.Put(key, encode(key, r))
				}
				if err != nil {
					return err
				}
			}
			return metas.Put(metaKey, encode(metaKey, next))
		})
	})
}

func checksum(key, data []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, data)
}

// encode adds a checksum, since bbolt checks no values.
func encode(key []byte, value any) []byte {
	data, _ := json.Marshal(value) // records and meta hold only plain numbers, text and bytes
	return binary.BigEndian.AppendUint32(data, checksum(key, data))
}

func decode(key, encoded []byte, value any) error {
	size := len(encoded) - crc32.Size
	if size < 0 || binary.BigEndian.Uint32(encoded[size:]) != checksum(key, encoded[:size]) {
		return fmt.Errorf("the checksum of %.64q does not match", key)
	}
	return json.Unmarshal(encoded[:size], value)
}
