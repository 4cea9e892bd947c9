package rpc

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/fsm"
	"example.com/jobtracker/internal/staging"
	"example.com/jobtracker/internal/statepb"
)

// Staged names a file's bytes in the store.
func Staged(file *statepb.File) staging.File {
	return staging.File{Digest: file.Sha256, Generation: file.Generation, Size: file.SizeBytes}
}

func (c *call) leaseFile(ctx context.Context, r *api.LeaseFileRequest) (*api.LeaseFileResponse, error) {
	result, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_LeaseFile{LeaseFile: r}})
	return &api.LeaseFileResponse{Stored: result.GetStored()}, err
}

// onceReader notes that a body has been touched, after which it cannot be sent anywhere else.
type onceReader struct {
	io.Reader
	touched atomic.Bool
}

func (r *onceReader) Read(p []byte) (int, error) {
	r.touched.Store(true)
	return r.Reader.Read(p)
}

func (s *Service) putFile(w http.ResponseWriter, r *http.Request) {
	c, err := s.newCall(r.Context(), r.Header)
	if err != nil {
		writeError(w, r, err)
		return
	}
	c.requestID = ""
	sha256, body := r.PathValue("sha256"), &onceReader{Reader: http.MaxBytesReader(w, r.Body, fsm.MaxFileBytes)}
	if !fsm.IsDigest(sha256) {
		writeError(w, r, fail(api.Error_INVALID, "a file is named by its SHA-256, in 64 lower-case hex digits"))
		return
	}
	leaderAddress, err := c.atLeader(r.Context(), errand{
		here:       func(ctx context.Context) error { return c.storeFile(ctx, sha256, body) },
		there:      func(ctx context.Context, address string) error { return c.passFile(ctx, address, sha256, body) },
		repeatable: func() bool { return !body.touched.Load() },
	})
	if err != nil {
		writeError(w, r, err)
		return
	}
	if leaderAddress != "" {
		w.Header().Set(api.HeaderLeader, leaderAddress)
	}
	w.WriteHeader(http.StatusNoContent)
}

// storeFile puts a leased file on a majority of servers, and then says so in the log.
func (c *call) storeFile(ctx context.Context, sha256 string, body io.Reader) error {
	if err := c.Raft.Barrier(ctx); err != nil {
		return err
	}
	file := c.Machine.View().File(sha256)
	if fsm.HoldOf(file, c.caller.User) == nil {
		return fail(api.Error_FILE_MISSING, "file %s has no lease; call LeaseFile first", sha256)
	}
	if err := c.Files.Put(Staged(file), body); err != nil {
		return err
	}
	var voters []string
	for _, server := range c.Raft.Servers() {
		if server.Voter {
			voters = append(voters, server.Address)
		}
	}
	if err := c.Files.Replicate(ctx, Staged(file), voters); err != nil {
		return err
	}
	_, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_FileStored{FileStored: &statepb.FileStored{Sha256: sha256, Generation: file.Generation}}})
	return err
}

func (c *call) passFile(ctx context.Context, address, sha256 string, body io.Reader) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, c.Transport.URL(address)+api.FilesPath+sha256, body)
	if err != nil {
		return err
	}
	c.stampForwarded(request.Header)
	response, err := c.Transport.Client().Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNoContent {
		return nil
	}
	var wire struct{ Details []struct{ Value string } }
	if json.NewDecoder(io.LimitReader(response.Body, maxRequestBytes)).Decode(&wire) == nil && len(wire.Details) > 0 {
		detail := &api.Error{}
		if encoded, err := base64.RawStdEncoding.DecodeString(wire.Details[0].Value); err == nil && proto.Unmarshal(encoded, detail) == nil {
			return toWire(coded{detail})
		}
	}
	return connect.NewError(connect.CodeUnavailable, errors.New(response.Status))
}

// getFile gives a node manager a file, which this server first fetches if it must.
func (s *Service) getFile(w http.ResponseWriter, r *http.Request) {
	view, sha256 := s.Machine.View(), r.PathValue("sha256")
	if who, _ := r.Context().Value(principalKey{}).(principal); s.secure() && !view.NodeNeedsFile(who.member.ID, sha256) {
		writeError(w, r, fail(api.Error_DENIED, "a node may fetch only the files of attempts that are placed on it, and this server knows of none with that file"))
		return
	}
	file := view.File(sha256)
	if file == nil {
		http.Error(w, "this server knows no such file", http.StatusNotFound)
		return
	}
	content, err := s.Files.OpenOrFetch(r.Context(), Staged(file), s.serverAddresses())
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	defer content.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, content)
}
