package storage_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"example.com/jobtracker/internal/storage/storagetest"
)

// fault stands between the client and an in-process S3, which is next.
type fault func(w http.ResponseWriter, r *http.Request, next http.Handler)

// fakeS3 gives a fixture on a new server, and a function that puts a fault in front of it.
func fakeS3(t *testing.T) (*storagetest.Fixture, func(fault)) {
	s3 := gofakes3.New(s3mem.New()).Server()
	var current atomic.Pointer[fault]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f := current.Load(); f != nil && *f != nil {
			(*f)(w, r, s3)
		} else {
			s3.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	backend, err := storagetest.S3Backend(t, server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	backend.Env["AWS_REGION"] = "us-east-1"
	return backend.New(t), func(f fault) { current.Store(&f) }
}

func refuse(w http.ResponseWriter, status int, code, message string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, message)
}

// firstOfEach applies a fault to the first n tries of one request of each kind.
func firstOfEach(n int, f fault) fault {
	var mu sync.Mutex
	tries := map[string]int{}
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		query := r.URL.Query()
		kind := fmt.Sprint(r.Method, query.Has("uploads"), query.Has("uploadId"), query.Has("prefix"), strings.Contains(r.URL.Path, "part-"))
		mu.Lock()
		tries[kind]++
		faulty := tries[kind] <= n
		mu.Unlock()
		if faulty {
			f(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

func TestS3JobSurvivesFaults(t *testing.T) {
	for name, fault := range map[string]fault{
		"throttled": firstOfEach(2, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			refuse(w, http.StatusServiceUnavailable, "SlowDown", "Please slow down")
		}),
		"replies lost": firstOfEach(2, func(_ http.ResponseWriter, r *http.Request, next http.Handler) {
			next.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, setFault := fakeS3(t)
			setFault(fault)
			want := f.RunJob(f.Dir)
			setFault(nil)
			f.Expect(f.Dir, want)
		})
	}
}

func TestS3LargeWriteSurvivesLostReplies(t *testing.T) {
	f, setFault := fakeS3(t)
	setFault(firstOfEach(1, func(_ http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	}))
	content := storagetest.RandomText(9 << 20)
	if f.Read(f.Write("large", content), 0, -1) != content {
		t.Fatal("the file came back changed")
	}
}

// cutAfter breaks the connection after n bytes of each body.
func cutAfter(n int, cuts *atomic.Int32) fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		whole := httptest.NewRecorder()
		next.ServeHTTP(whole, r)
		for name, values := range whole.Header() {
			w.Header()[name] = values
		}
		w.WriteHeader(whole.Code)
		_, _ = w.Write(whole.Body.Bytes()[:min(n, whole.Body.Len())])
		if whole.Body.Len() > n {
			cuts.Add(1)
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}
	}
}

func TestS3ReadResumes(t *testing.T) {
	f, setFault := fakeS3(t)
	content := storagetest.RandomText(10_000)
	p := f.Write("file", content)
	var cuts atomic.Int32
	setFault(cutAfter(1000, &cuts))
	if f.Read(p, 123, 5500) != content[123:5623] || cuts.Load() != 5 {
		t.Fatalf("wrong bytes, or %d broken connections instead of 5", cuts.Load())
	}
}

func TestS3ReadRefusesToMixTwoVersions(t *testing.T) {
	f, setFault := fakeS3(t)
	p := f.Write("file", strings.Repeat("a", 3000))
	setFault(cutAfter(1000, new(atomic.Int32)))
	r, err := f.Client.Open(t.Context(), p, 0, -1)
	f.Must(err)
	defer r.Close()
	_, err = r.Read(make([]byte, 1))
	f.Must(err)
	f.Write("file", strings.Repeat("b", 3000))
	if rest, err := io.ReadAll(r); err == nil || !strings.Contains(err.Error(), "changed") || strings.Contains(string(rest), "b") {
		t.Fatalf("read %d more bytes, with error %v", len(rest), err)
	}
}

func TestS3ReadNoticesAnIgnoredRange(t *testing.T) {
	f, setFault := fakeS3(t)
	p := f.Write("file", "0123456789")
	setFault(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Del("Range")
		next.ServeHTTP(w, r)
	})
	r, err := f.Client.Open(t.Context(), p, 5, -1)
	f.Must(err)
	defer r.Close()
	if got, err := io.ReadAll(r); err == nil {
		t.Fatalf("read %q with no error", got)
	}
}

func TestS3GivesUp(t *testing.T) {
	f, setFault := fakeS3(t)
	f.Client.RetryFor = 50 * time.Millisecond
	setFault(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		refuse(w, http.StatusInternalServerError, "InternalError", "disk on fire")
	})
	if _, err := f.Client.List(t.Context(), f.Dir); err == nil || !strings.Contains(err.Error(), "disk on fire") || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want the server's last word", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	setFault(func(http.ResponseWriter, *http.Request, http.Handler) {
		cancel()
		panic(http.ErrAbortHandler)
	})
	if _, err := f.Client.List(ctx, f.Dir); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled listing gave %v", err)
	}
}

func TestS3RefusalIsFinalAndHoldsNoCredential(t *testing.T) {
	f, setFault := fakeS3(t)
	f.Client.Settings["fs.s3a.session.token"] = "test-session-token"
	var requests atomic.Int32
	setFault(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		requests.Add(1)
		refuse(w, http.StatusForbidden, "InvalidAccessKeyId", r.Header.Get("Authorization")+r.Header.Get("X-Amz-Security-Token"))
	})
	_, err := f.Client.Stat(t.Context(), f.Dir)
	if !errors.Is(err, fs.ErrPermission) || !strings.Contains(err.Error(), "InvalidAccessKeyId") || !strings.Contains(err.Error(), "Hadoop's configuration") {
		t.Fatalf("got %v, want the server's code and where the credentials came from", err)
	}
	if strings.Contains(err.Error(), storagetest.AccessKey) || strings.Contains(err.Error(), "test-session-token") || requests.Load() != 2 {
		t.Errorf("after %d requests: %v", requests.Load(), err)
	}
}

func TestS3FindsARegionWithoutTheRightToAskForIt(t *testing.T) {
	f, setFault := fakeS3(t)
	delete(f.Client.Settings, "fs.s3a.endpoint.region")
	setFault(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch {
		case r.URL.Query().Has("location"):
			refuse(w, http.StatusForbidden, "AccessDenied", "Access Denied")
		case !strings.Contains(r.Header.Get("Authorization"), "/eu-west-1/"):
			w.Header().Set("X-Amz-Bucket-Region", "eu-west-1")
			refuse(w, http.StatusMovedPermanently, "PermanentRedirect", "use another endpoint")
		default:
			next.ServeHTTP(w, r)
		}
	})
	if got := f.Read(f.Write("file", "text"), 0, -1); got != "text" {
		t.Fatalf("read %q", got)
	}
}

// withHeaders changes the headers of each reply.
func withHeaders(change func(http.Header)) fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		reply := httptest.NewRecorder()
		next.ServeHTTP(reply, r)
		maps.Copy(w.Header(), reply.Header())
		change(w.Header())
		w.WriteHeader(reply.Code)
		_, _ = w.Write(reply.Body.Bytes())
	}
}

func TestS3ReadsAnObjectWhoseExpiresIsNoDate(t *testing.T) {
	f, setFault := fakeS3(t)
	f.Client.RetryFor = 50 * time.Millisecond
	p := f.Write("file", "text")
	setFault(withHeaders(func(h http.Header) { h.Set("Expires", "0") }))
	if got := f.Read(p, 0, -1); got != "text" {
		t.Fatalf("read %q", got)
	}
}

func TestS3DoesNotTakeAnObjectOfUnknownSizeForEmpty(t *testing.T) {
	f, setFault := fakeS3(t)
	p := f.Write("file", "text")
	setFault(withHeaders(func(h http.Header) { h.Del("Content-Length") }))
	if _, err := f.Client.Open(t.Context(), p, 0, -1); err == nil || !strings.Contains(err.Error(), "size") {
		t.Fatalf("got %v, want an error about the size", err)
	}
}

func TestS3MovesAnObjectWithOneCopyAndRepeatsOneThatFailsLate(t *testing.T) {
	f, setFault := fakeS3(t)
	from, to := f.Write("from", "text"), f.Dir.Join("to")
	var copies, byParts atomic.Int32
	setFault(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Query().Has("uploads") {
			byParts.Add(1)
		}
		if r.Header.Get("X-Amz-Copy-Source") != "" && copies.Add(1) <= 2 {
			refuse(w, http.StatusOK, "ServiceUnavailable", "Please try again")
		} else {
			next.ServeHTTP(w, r)
		}
	})
	f.Must(f.Client.Rename(t.Context(), from, to))
	if got := f.Read(to, 0, -1); got != "text" || byParts.Load() != 0 {
		t.Fatalf("read %q, after %d copies by parts", got, byParts.Load())
	}
}

func TestS3NamesAnUploadThatTheServerLost(t *testing.T) {
	f, setFault := fakeS3(t)
	out := f.Client.Output(f.Dir, "job_1_0001")
	f.Must(out.Setup(t.Context()))
	setFault(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut {
			refuse(w, http.StatusNotFound, "NoSuchUpload", "The upload does not exist")
		} else {
			next.ServeHTTP(w, r)
		}
	})
	if err := out.WriteScratch(t.Context(), "setup0", "splits", []byte("list")); err == nil || !strings.Contains(err.Error(), "the server lost it") {
		t.Errorf("got %v", err)
	}
}
