package replica

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"go.uber.org/goleak"

	"example.com/jobtracker/internal/daemon/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type server struct {
	*Files
	growing *Growing
	fault   atomic.Pointer[func() error]
	gets    atomic.Int64
}

func (s *server) breakDisk(fault func() error) { s.fault.Store(&fault) }

func start(t *testing.T, count int) (servers []*server, addresses []string) {
	for range count {
		s := &server{}
		port := must(transport.Listen(transport.Config{Listen: "127.0.0.1:0"}))
		s.Files = must(New(Config{Dir: t.TempDir(), Transport: port, Logger: slog.New(slog.DiscardHandler), DiskHook: func(string) error {
			if fault := s.fault.Load(); fault != nil {
				return (*fault)()
			}
			return nil
		}}))
		s.growing = must(NewGrowing(s.Files, t.TempDir()))
		handler := http.NewServeMux()
		handler.Handle(PathPrefix, s.Handler())
		handler.Handle(GrowingPrefix, s.growing.Handler())
		var serving sync.RWMutex
		web := port.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			serving.RLock()
			defer serving.RUnlock()
			if r.Method == http.MethodGet {
				s.gets.Add(1)
			}
			handler.ServeHTTP(w, r)
		}))
		go func() { _ = web.Serve(port.HTTPListener()) }()
		t.Cleanup(func() {
			s.Close()
			web.Close()
			port.Close()
			serving.Lock() // waits for the handlers, which write into the folder
			defer serving.Unlock()
		})
		servers, addresses = append(servers, s), append(addresses, port.Addr())
	}
	return servers, addresses
}

func fileOf(content string, generation uint64) File {
	return File{Digest: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), Generation: generation, Size: int64(len(content))}
}

func (s *server) put(t *testing.T, content string, generation uint64) File {
	t.Helper()
	f := fileOf(content, generation)
	check(t, s.Put(f, strings.NewReader(content)))
	return f
}

func (s *server) names() []string {
	var names []string
	for _, entry := range must(os.ReadDir(s.Dir)) {
		names = append(names, entry.Name())
	}
	return names
}

func read(file *os.File, err error) string {
	if err != nil {
		return err.Error()
	}
	defer file.Close()
	return string(must(io.ReadAll(file)))
}

func TestBadContentLeavesNothing(t *testing.T) {
	servers, _ := start(t, 1)
	s, f := servers[0], fileOf("content", 1)
	for _, test := range []struct {
		file    File
		content io.Reader
		want    error
	}{
		{f, strings.NewReader("CONTENT"), ErrMismatch},
		{f, strings.NewReader("cont"), ErrMismatch},
		{f, strings.NewReader("content and more"), ErrMismatch},
		{f, iotest.ErrReader(io.ErrUnexpectedEOF), io.ErrUnexpectedEOF},
		{File{Digest: "../" + f.Digest[3:]}, nil, ErrInvalid},
		{File{Digest: f.Digest[:30] + "/" + f.Digest[31:]}, nil, ErrInvalid},
		{File{Digest: strings.ToUpper(f.Digest)}, nil, ErrInvalid},
		{File{Digest: f.Digest, Size: -1}, nil, ErrInvalid},
		{File{Digest: f.Digest, Size: MaxFileBytes + 1}, nil, ErrInvalid},
	} {
		if err := s.Put(test.file, test.content); !errors.Is(err, test.want) || len(s.names()) > 0 {
			t.Errorf("Put(%+v) = %v, leaving %q", test.file, err, s.names())
		}
	}
}

func TestRestartKeepsFilesAndClearsUnfinishedOnes(t *testing.T) {
	servers, _ := start(t, 1)
	s := servers[0]
	f := s.put(t, "content", 1)
	check(t, os.WriteFile(filepath.Join(s.Dir, tempPrefix+"1"), nil, 0o600))
	again := must(New(Config{Dir: s.Dir}))
	defer again.Close()
	wrongSize := f
	wrongSize.Size++
	if _, err := again.Open(wrongSize); !errors.Is(err, ErrMismatch) {
		t.Errorf("with a wrong size: %v", err)
	}
	if got := read(again.Open(f)); got != "content" || len(s.names()) != 1 {
		t.Errorf("read %q, among %q", got, s.names())
	}
}

func TestReplicateWaitsForAMajorityAlone(t *testing.T) {
	servers, addresses := start(t, 3)
	release := make(chan struct{})
	servers[2].breakDisk(func() error { <-release; return nil })
	for _, content := range []string{"", strings.Repeat("large ", 1<<19)} {
		f := servers[0].put(t, content, 7)
		check(t, servers[0].Replicate(t.Context(), f, addresses))
		if read(servers[1].Open(f)) != content || servers[2].Has(f) {
			t.Errorf("after Replicate, the others hold %q and %q", servers[1].names(), servers[2].names())
		}
	}
	close(release)
	servers[0].wg.Wait()
	if !slices.Equal(servers[2].names(), servers[0].names()) {
		t.Errorf("the slow server ends with %q", servers[2].names())
	}
}

func TestReplicateWithoutAMajoritySaysWhy(t *testing.T) {
	servers, addresses := start(t, 3)
	f := servers[0].put(t, "content", 1)
	servers[1].breakDisk(func() error { return syscall.ENOSPC })
	servers[2].Transport.Close()
	err := servers[0].Replicate(t.Context(), f, addresses)
	if !errors.Is(err, ErrNoMajority) || !errors.Is(err, ErrDiskFull) || !strings.Contains(err.Error(), addresses[2]+" does not answer") {
		t.Errorf("got %v", err)
	}
	if err := servers[0].Replicate(t.Context(), f, []string{addresses[0], addresses[0], addresses[1]}); !errors.Is(err, ErrNoMajority) {
		t.Errorf("one disk counted twice: %v", err)
	}
	check(t, servers[0].Replicate(t.Context(), f, addresses[:1]))
}

func TestWhatIsLackingIsFetchedFromWhoeverHasIt(t *testing.T) {
	servers, addresses := start(t, 3)
	s := servers[0]
	kept, lacking, nowhere := s.put(t, "kept", 1), servers[1].put(t, "lacking", 2), fileOf("nowhere", 3)
	if got := s.Lacking([]File{kept, nowhere, lacking}); !slices.Equal(got, []File{nowhere, lacking}) {
		t.Fatalf("it lacks %v", got)
	}
	err := s.FetchAll(t.Context(), []File{nowhere, lacking}, addresses, func(int) {})
	if !errors.Is(err, ErrLost) || !strings.HasPrefix(err.Error(), "1 of") || !s.Has(lacking) {
		t.Errorf("got %v, holding %q", err, s.names())
	}
	servers[2].Transport.Close()
	if err := s.FetchAll(t.Context(), []File{nowhere}, addresses, func(int) {}); !errors.Is(err, ErrNotFound) || errors.Is(err, ErrLost) {
		t.Errorf("while a server that may have it is down: %v", err)
	}
}

func TestDamagedCopyIsFetchedAgainOnce(t *testing.T) {
	servers, addresses := start(t, 3)
	var f File
	for _, s := range servers {
		f = s.put(t, "content", 1)
	}
	check(t, os.WriteFile(servers[0].path(f), []byte("CONTENT"), 0o600))
	check(t, os.Chtimes(servers[0].path(f), time.Time{}, time.Unix(1, 0)))
	check(t, os.Truncate(servers[1].path(f), 3))
	var readers sync.WaitGroup
	for range 20 {
		readers.Go(func() {
			if got := read(servers[0].OpenOrFetch(t.Context(), f, addresses)); got != "content" {
				t.Errorf("read %q", got)
			}
		})
	}
	readers.Wait()
	if got := servers[2].gets.Load(); got != 1 {
		t.Errorf("it was fetched %d times", got)
	}
}

func TestHandlerRefusesMalformedNames(t *testing.T) {
	servers, addresses := start(t, 1)
	port, f := servers[0].Transport, servers[0].put(t, "content", 1)
	for name, want := range map[string]int{
		f.Name() + "?size=7":        http.StatusOK,
		f.Digest + "-2?size=7":      http.StatusNotFound,
		f.Name():                    http.StatusBadRequest,
		f.Name() + "?size=-1":       http.StatusBadRequest,
		"..%2Fidentity.json?size=7": http.StatusBadRequest,
	} {
		response, err := port.Client().Get(port.URL(addresses[0]) + PathPrefix + name)
		check(t, err)
		response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("%s: status %d, want %d", name, response.StatusCode, want)
		}
	}
}
