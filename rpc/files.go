package rpc

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/internal/store/replica"
)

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

// upload names one user's copy of a file.
type upload struct{ user, sha256 string }

func (s *Service) putFile(w http.ResponseWriter, r *http.Request) {
	leaderAddress, err := callOf(r.Context()).dispatchFile(w, r)
	if err != nil {
		writeError(w, r, err)
		return
	}
	if leaderAddress != "" {
		w.Header().Set(api.HeaderLeader, leaderAddress)
	}
	w.WriteHeader(http.StatusNoContent)
}

// dispatchFile is method.dispatch for an upload, whose body can be sent only once.
func (c *call) dispatchFile(w http.ResponseWriter, r *http.Request) (leaderAddress string, err error) {
	if err := c.readHeaders(r.Header); err != nil {
		return "", err
	}
	// Storing the same bytes twice is harmless, so an upload needs no request ID and is never in doubt.
	c.requestID = ""
	ctx, sha256, body := r.Context(), r.PathValue("sha256"), &onceReader{Reader: http.MaxBytesReader(w, r.Body, fsm.MaxFileBytes)}
	if !fsm.IsDigest(sha256) {
		return "", fail(api.Error_INVALID, "a file is named by its SHA-256, in 64 lower-case hex digits")
	}
	tries := c.firstTry(false)
	for {
		if c.term != nil {
			err = c.storeFile(ctx, sha256, body)
		} else {
			leaderAddress, err = c.forwardFile(ctx, sha256, body)
		}
		if err == nil {
			return leaderAddress, nil
		}
		if body.touched.Load() {
			return "", tries.final(classify(err))
		}
		if err := tries.next(ctx, err); err != nil {
			return "", err
		}
	}
}

// storeFile puts a leased file on a majority of servers, and then says so in the log.
func (c *call) storeFile(ctx context.Context, sha256 string, body io.Reader) error {
	if err := c.stillValid(c.principal); err != nil {
		return err
	}
	if err := c.Raft.Barrier(ctx); err != nil {
		return err
	}
	view := c.Machine.View()
	file := view.File(sha256)
	ref := fsm.RefOf(file, c.caller.User)
	if ref == nil {
		return fail(api.Error_FILE_MISSING, "file %s has no lease; call LeaseFile first", sha256)
	}
	staged := replica.File{Digest: sha256, Generation: file.Generation, Size: fsm.SizeFor(file, ref)}
	// The user's share counts a file once, so only one copy of it may be on the disk or on its way there.
	if ref.Stored {
		return replica.Check(staged, body)
	}
	unlock := c.uploads.TryLock(upload{c.caller.User, sha256})
	if unlock == nil {
		return c.awaitOtherCopy(ctx, staged, body)
	}
	defer unlock()
	endUpload := c.Quota.BeginUpload(c.caller.User, sha256, staged.Size)
	defer endUpload()
	leader, err := c.Store.Leader()
	if err != nil {
		return err
	}
	if err := leader.Stage(ctx, c.caller.User, store.Object{File: staged, Place: file.Place}, body); err != nil {
		return err
	}
	stored := &statepb.FileStored{Sha256: sha256, Generation: file.Generation}
	if view.Version() > 1 {
		stored.SizeBytes = &staged.Size
	}
	_, err = c.commit(ctx, &statepb.Command{Kind: &statepb.Command_FileStored{FileStored: stored}})
	return err
}

// awaitOtherCopy answers an upload that the same user has under way already. It reads the body first,
// since one that is left unread would stall the other calls on its connection.
func (c *call) awaitOtherCopy(ctx context.Context, file replica.File, body io.Reader) error {
	if err := replica.Check(file, body); err != nil {
		return err
	}
	unlock, err := c.uploads.Lock(ctx, upload{c.caller.User, file.Digest})
	if err != nil {
		return err
	}
	defer unlock()
	if !fsm.RefOf(c.Machine.View().File(file.Digest), c.caller.User).GetStored() {
		return fail(api.Error_UNAVAILABLE, "another upload of the same file was under way, and has failed")
	}
	return nil
}

func (c *call) forwardFile(ctx context.Context, sha256 string, body io.Reader) (leaderAddress string, err error) {
	ctx, hop, err := c.beginHop(ctx)
	if err != nil {
		return "", err
	}
	return hop.end(c.sendFile(ctx, hop.address, sha256, body))
}

func (c *call) sendFile(ctx context.Context, address, sha256 string, body io.Reader) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, c.Transport.URL(address)+api.FilesPath+sha256, body)
	if err != nil {
		return err
	}
	c.writeHeaders(request.Header)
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
			return toWire(apiError{detail})
		}
	}
	return connect.NewError(connect.CodeUnavailable, errors.New(response.Status))
}

// getFile gives a node manager a file, which this server first fetches if it must.
func (s *Service) getFile(w http.ResponseWriter, r *http.Request) {
	view, sha256 := s.Machine.View(), r.PathValue("sha256")
	if s.secure() && !view.NodeNeedsFile(callOf(r.Context()).principal.member.ID, sha256) {
		writeError(w, r, fail(api.Error_DENIED, "a node may fetch only the files of attempts that are placed on it, and this server knows of none with that file"))
		return
	}
	file := view.File(sha256)
	if file == nil {
		http.Error(w, "this server knows no such file", http.StatusNotFound)
		return
	}
	content, err := s.Store.OpenObject(r.Context(), store.Staged(file))
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	defer content.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(file.SizeBytes, 10))
	_, _ = io.Copy(w, content) // The node checks the digest.
}
