// Package shuffle is the mapreduce_shuffle service, from which Hadoop's reducers fetch the output of its maps.
package shuffle

import (
	"context"
	"crypto/hmac"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
)

// Service is the name under which masters ask for it.
const Service = "mapreduce_shuffle"

const (
	protocolName, protocolVersion = "mapreduce", "1.0.0"

	maxMaps        = 1000
	maxHeaderBytes = 64 << 10
	maxConnections = 4096
	// A reducer has stallTimeout, which is its own read timeout, to take each chunk.
	chunkBytes    = 1 << 20
	stallTimeout  = 3 * time.Minute
	headerTimeout = 30 * time.Second

	indexRecordBytes = 24
)

var attemptName = lazy.Regexp(`^attempt_\w{1,100}$`)

// Job is what a node has of a MapReduce job.
type Job struct {
	// User is whose share its reducers' connections take.
	User string
	// Key is the password of the job's shuffle token.
	Key []byte
	// Dir is its LOCAL_DIRS, which is read with Owner's rights, since a task may put links there.
	Dir   string
	Owner *syscall.Credential
}

type handler struct {
	port        int
	find        func(jobID string) Job
	log         *slog.Logger
	connections *share.Connections
}

type connKey struct{}

// NewServer makes the server for a port, which is part of what reducers sign. find gives a Job with no key for one that is unknown.
func NewServer(port int, find func(jobID string) Job, log *slog.Logger) *http.Server {
	connections := share.NewConnections(maxConnections)
	return &http.Server{Handler: handler{port, find, log, connections}, ReadTimeout: headerTimeout, WriteTimeout: stallTimeout, MaxHeaderBytes: maxHeaderBytes,
		ConnContext: func(ctx context.Context, connection net.Conn) context.Context {
			connections.Add(connection)
			return context.WithValue(ctx, connKey{}, connection)
		},
		ConnState: func(connection net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				connections.Remove(connection)
			}
		}}
}

func sign(text string, key []byte) string {
	return base64.StdEncoding.EncodeToString(hadoopio.Password([]byte(text), key))
}

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("name", protocolName)
	w.Header().Set("version", protocolVersion)
	query := r.URL.Query()
	maps := strings.Split(strings.Join(query["map"], ","), ",")
	reduce, err := strconv.ParseUint(query.Get("reduce"), 10, 31)
	if r.Method != http.MethodGet || r.Header.Get("name") != protocolName || r.Header.Get("version") != protocolVersion {
		http.Error(w, "this port answers only a GET with the headers name: "+protocolName+" and version: "+protocolVersion, http.StatusBadRequest)
		return
	} else if err != nil || len(maps) > maxMaps || slices.ContainsFunc(maps, func(name string) bool { return !attemptName().MatchString(name) }) {
		http.Error(w, fmt.Sprintf("name a job, a reduce and from 1 to %d map attempts", maxMaps), http.StatusBadRequest)
		return
	}
	job, signature := h.find(query.Get("job")), r.Header.Get("UrlHash")
	if len(job.Key) == 0 || !hmac.Equal([]byte(signature), []byte(sign(strconv.Itoa(h.port)+r.RequestURI, job.Key))) {
		http.Error(w, "the request is not signed with the key of a job on this node", http.StatusUnauthorized)
		return
	}
	connection, _ := r.Context().Value(connKey{}).(net.Conn)
	h.connections.Assign(connection, job.User)
	w.Header().Set("ReplyHash", sign(signature, job.Key))

	segments, length := make([]segment, len(maps)), int64(0)
	for i, attempt := range maps {
		if segments[i], err = job.locate(attempt, int64(reduce)); err != nil {
			h.log.Warn("cannot serve a map's output", "attempt", attempt, "error", err)
			status := http.StatusInternalServerError
			if errors.Is(err, fs.ErrNotExist) {
				status = http.StatusNotFound
			}
			http.Error(w, "cannot read the output of "+attempt, status)
			return
		}
		length += int64(len(segments[i].header)) + segments[i].length
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(length, 10))
	for _, s := range segments {
		if job.send(w, s) != nil {
			panic(http.ErrAbortHandler) // so that the reducer sees a broken stream
		}
	}
}

// segment is one reducer's part of one map's output.
type segment struct {
	header         []byte
	path           string
	offset, length int64
}

func (j Job) open(path string) (file *os.File, size int64, err error) {
	err = executor.As(j.Owner, func() (err error) {
		file, size, err = executor.OpenPlain(path)
		return err
	})
	return file, size, err
}

// locate reads one record of the index, and not all of it for its checksum: the reducer checks the segment's own.
func (j Job) locate(attempt string, reduce int64) (segment, error) {
	path := filepath.Join(j.Dir, "output", attempt, "file.out")
	index, _, err := j.open(path + ".index")
	if err != nil {
		return segment{}, err
	}
	defer index.Close()
	var record struct{ Offset, RawLength, Length int64 }
	if err := binary.Read(io.NewSectionReader(index, reduce*indexRecordBytes, indexRecordBytes), binary.BigEndian, &record); err != nil {
		return segment{}, fmt.Errorf("%s has no reduce %d: %w", index.Name(), reduce, err)
	}
	data, size, err := j.open(path)
	if err != nil {
		return segment{}, err
	}
	defer data.Close()
	if record.Offset < 0 || record.Length < 0 || record.Length > size-record.Offset {
		return segment{}, fmt.Errorf("%s points outside the output", index.Name())
	}
	header := hadoopio.AppendBytes(nil, []byte(attempt))
	for _, n := range []int64{record.Length, record.RawLength, reduce} {
		header = hadoopio.AppendVLong(header, n)
	}
	return segment{header: header, path: path, offset: record.Offset, length: record.Length}, nil
}

func (j Job) send(w http.ResponseWriter, s segment) error {
	data, _, err := j.open(s.path)
	if err != nil {
		return err
	}
	defer data.Close()
	if _, err = data.Seek(s.offset, io.SeekStart); err == nil {
		_, err = w.Write(s.header)
	}
	for left := s.length; left > 0 && err == nil; left -= chunkBytes {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(stallTimeout)) // a closed connection fails the copy
		_, err = io.CopyN(w, data, min(left, chunkBytes))
	}
	return err
}
