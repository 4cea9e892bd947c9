package resultfile

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/http/httptest"
	"testing"

	"example.com/jobtracker/api"
)

// oneFile gives content under a listing that may not be true of it, and fails at a position.
type oneFile struct {
	file    *api.ResultFile
	content []byte
	failsAt int64
}

func (f oneFile) ListResults(context.Context, *api.ListResultsRequest) (*api.ListResultsResponse, error) {
	return &api.ListResultsResponse{Tasks: []*api.TaskResults{{Files: []*api.ResultFile{f.file}}}}, nil
}

func (f oneFile) ReadResults(_ context.Context, r *api.ReadResultsRequest) (*api.ReadResultsResponse, error) {
	part := r.Parts[0]
	if part.Position == f.failsAt {
		return nil, errors.New("no quorum")
	}
	return &api.ReadResultsResponse{Parts: [][]byte{f.content[part.Position:][:part.SizeBytes]}}, nil
}

func download(t *testing.T, f oneFile, byteRange string) (*http.Response, []byte, error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		file, err := Open(r.Context(), f, "42", 0, f.file.Path)
		if err != nil {
			t.Error(err)
			return
		}
		file.Serve(w, r)
	}))
	defer server.Close()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
	request.Header.Set("Range", byteRange)
	response, err := server.Client().Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return response, body, err
}

func TestADownloadIsWholeOrBreaksOff(t *testing.T) {
	const name = "x\"\r\nSet-Cookie: é.html"
	content := bytes.Repeat([]byte("<html>7"), BufferBytes/3)
	sound := oneFile{&api.ResultFile{Path: "d/" + name, SizeBytes: int64(len(content)), Sha256: fmt.Sprintf("%x", sha256.Sum256(content))}, content, -1}
	for byteRange, want := range map[string][]byte{"": content, "bytes=3-1500000": content[3:1500001], "bytes=-4": content[len(content)-4:], "bytes=0-1,5-6": content} {
		response, body, err := download(t, sound, byteRange)
		if err != nil || !bytes.Equal(body, want) {
			t.Fatalf("the range %q gives %d bytes, %v", byteRange, len(body), err)
		}
		kind, parameters, _ := mime.ParseMediaType(response.Header.Get("Content-Disposition"))
		if kind != "attachment" || parameters["filename"] != name || response.Header.Get("Content-Type") != "application/octet-stream" || response.Header.Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("the headers are %v", response.Header)
		}
	}
	damaged, cut := sound, sound
	damaged.content, cut.failsAt = append([]byte("!"), content[1:]...), BufferBytes
	for _, f := range []oneFile{damaged, cut} {
		if _, body, err := download(t, f, ""); err == nil || len(body) >= len(content) {
			t.Errorf("it gives %d bytes, %v", len(body), err)
		}
	}
}
