package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"
)

// PathPrefix is where Handler must be served.
const PathPrefix = "/internal/files/"

// A copy may take transferGrace, and a second more for every slowestBytesPerSecond.
const (
	transferGrace         = 30 * time.Second
	slowestBytesPerSecond = 1 << 20
)

func transferTimeout(f File) time.Duration {
	return transferGrace + time.Duration(f.Size/slowestBytesPerSecond)*time.Second
}

// Handler lets other servers PUT and GET files under PathPrefix. Only servers may reach it.
func (s *Files) Handler() http.Handler {
	mux := http.NewServeMux()
	route := func(method string, serve func(http.ResponseWriter, *http.Request, File) error) {
		mux.HandleFunc(method+" "+PathPrefix+"{name}", func(w http.ResponseWriter, r *http.Request) {
			f, named := ParseName(r.PathValue("name"))
			size, err := strconv.ParseInt(r.URL.Query().Get("size"), 10, 64)
			f.Size = size
			if !named || err != nil {
				http.Error(w, "expected "+PathPrefix+"DIGEST-GENERATION?size=BYTES", http.StatusBadRequest)
				return
			}
			answer(w, serve(w, r, f))
		})
	}
	route(http.MethodPut, func(w http.ResponseWriter, r *http.Request, f File) error {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(transferTimeout(f)))
		return s.Put(f, r.Body)
	})
	route(http.MethodGet, func(w http.ResponseWriter, r *http.Request, f File) error {
		file, err := s.Open(f)
		if err != nil {
			return err
		}
		defer file.Close()
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeContent(w, r, "", time.Time{}, file)
		return nil
	})
	return mux
}

// call makes one request about f, and passes a successful answer's body to read.
func (s *Files) call(ctx context.Context, method, peer string, f File, body io.Reader, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout(f))
	defer cancel()
	answer, err := ask(ctx, s.Transport, request{method: method, peer: peer, path: f.url(), body: body})
	if err != nil {
		return err
	}
	defer answer.Close()
	return read(answer)
}

func (f File) url() string { return fmt.Sprintf("%s%s?size=%d", PathPrefix, f.Name(), f.Size) }

// ReadAt fills data from a server's copy of f. This server's own is not checked, so the bytes need a checksum of their own.
func (s *Files) ReadAt(ctx context.Context, server string, f File, data []byte, offset int64) error {
	if server == s.Transport.Addr() {
		return readAt(s.path(f), data, offset)
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	span := fmt.Sprintf("bytes=%d-%d", offset, offset+int64(len(data))-1)
	answer, err := ask(ctx, s.Transport, request{method: http.MethodGet, peer: server, path: f.url(), span: span})
	if err != nil {
		return err
	}
	defer answer.Close()
	_, err = io.ReadFull(answer, data)
	return err
}

func readAt(path string, data []byte, offset int64) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.ReadAt(data, offset)
	return err
}

// Replicate copies this server's f to the voters, given by their advertised
// addresses, this server's own among them if it is one. It returns once a
// majority of them holds the file. The other copies continue in the background.
func (s *Files) Replicate(ctx context.Context, f File, voters []string) error {
	file, err := s.Open(f)
	if err != nil {
		return err
	}
	file.Close()
	// Two entries with one address are one disk, but still two votes.
	needed := len(voters)/2 + 1
	distinct := slices.Compact(slices.Sorted(slices.Values(voters)))
	results := make(chan error, len(distinct))
	s.mu.Lock()
	for _, voter := range distinct {
		if voter == s.Transport.Addr() {
			results <- nil
		} else if s.ctx.Err() != nil {
			results <- s.ctx.Err()
		} else {
			s.wg.Go(func() { results <- s.push(f, voter) })
		}
	}
	s.mu.Unlock()
	var failures []error
	for held := 0; held < needed; {
		if len(distinct)-len(failures) < needed {
			return errors.Join(append([]error{fmt.Errorf("%w (%d of %d)", ErrNoMajority, needed, len(voters))}, failures...)...)
		}
		select {
		case err := <-results:
			if err != nil {
				failures = append(failures, err)
			} else {
				held++
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (s *Files) push(f File, peer string) error {
	file, err := s.Open(f)
	if err != nil {
		return err
	}
	defer file.Close()
	return s.call(s.ctx, http.MethodPut, peer, f, io.NewSectionReader(file, 0, f.Size), func(io.Reader) error { return nil })
}

// OpenOrFetch returns this server's copy of f, first fetching it from one of the
// peers if it is absent or damaged. peers may include this server's own address.
func (s *Files) OpenOrFetch(ctx context.Context, f File, peers []string) (*os.File, error) {
	return s.openOrFetch(ctx, f, peers, map[string]bool{})
}

// openOrFetch skips the silent peers and adds to them, so that a dead one delays many files only once.
func (s *Files) openOrFetch(ctx context.Context, f File, peers []string, silent map[string]bool) (*os.File, error) {
	file, err := s.Open(f)
	if !errors.Is(err, ErrNotFound) {
		return file, err
	}
	release, err := s.fetching.Lock(ctx, f.Name())
	if err != nil {
		return nil, err
	}
	defer release()
	file, err = s.Open(f) // Another caller may have fetched it meanwhile.
	if !errors.Is(err, ErrNotFound) {
		return file, err
	}
	failures, without := []error{err}, 0
	for _, i := range rand.Perm(len(peers)) {
		peer := peers[i]
		if peer == s.Transport.Addr() || silent[peer] {
			continue
		}
		err := s.call(ctx, http.MethodGet, peer, f, nil, func(content io.Reader) error { return s.Put(f, content) })
		if err == nil {
			return s.Open(f)
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		silent[peer] = errors.Is(err, errUnreachable)
		failures = append(failures, err)
		if errors.Is(err, ErrNotFound) {
			without++
		}
	}
	if allAnswered := without == len(failures)-1; 2*without >= len(peers) && (allAnswered || errors.Is(errors.Join(failures...), errUnreachable)) {
		failures = append(failures, ErrLost)
	}
	return nil, errors.Join(failures...)
}
