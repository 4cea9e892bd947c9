package rpc

import (
	"errors"
	"io"
	"net/http"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/store"
)

// receiveUpload is never forwarded: a node knows the leader. It sends the upload again after any error, so those are plain text.
func (s *Service) receiveUpload(w http.ResponseWriter, r *http.Request) {
	response, err := s.storeUpload(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	encoded, _ := proto.Marshal(response) // Its reasons quote only what was valid text in the upload.
	_, _ = w.Write(encoded)               // The node has gone.
}

func (s *Service) storeUpload(r *http.Request) (*wirepb.UploadResponse, error) {
	leader, err := s.Store.Leader()
	if err != nil {
		return nil, err
	}
	if r.ContentLength < 0 || r.ContentLength > wirepb.MaxUploadBytes {
		return nil, errors.New("the upload is too large, or does not say how large it is")
	}
	query := r.URL.Query()
	from := store.Origin{NodeID: callOf(r.Context()).principal.member.ID, User: query.Get("user"), Logs: query.Has("logs")}
	end, err := leader.BeginUpload(from, r.ContentLength)
	if err != nil {
		return nil, err
	}
	defer end()
	body, upload := make([]byte, r.ContentLength), &wirepb.Upload{}
	if _, err := io.ReadFull(r.Body, body); err != nil {
		return nil, err
	}
	if err := proto.Unmarshal(body, upload); err != nil {
		return nil, err
	}
	return leader.Receive(r.Context(), from, upload)
}
