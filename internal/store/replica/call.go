package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"example.com/jobtracker/internal/daemon/transport"
)

// answerTimeout is how long another server may take over a few megabytes.
const answerTimeout = 10 * time.Second

var (
	errUnreachable = errors.New("does not answer")
	errBehind      = errors.New("its copy is shorter than it has said")
)

// statuses carries errors between servers.
var statuses = []struct {
	status int
	err    error
}{
	{http.StatusNotFound, ErrNotFound},
	{http.StatusBadRequest, ErrMismatch},
	{http.StatusBadRequest, ErrInvalid},
	{http.StatusInsufficientStorage, ErrDiskFull},
	{http.StatusConflict, errBehind},
	{http.StatusRequestedRangeNotSatisfiable, io.EOF},
}

func answer(w http.ResponseWriter, err error) {
	if err == nil {
		return
	}
	for _, known := range statuses {
		if errors.Is(err, known.err) {
			http.Error(w, err.Error(), known.status)
			return
		}
	}
	http.Error(w, err.Error(), http.StatusInternalServerError)
}

type request struct {
	method, peer, path string
	// span is a Range header, if one is wanted.
	span string
	body io.Reader
}

// ask makes a request of another server, and returns the body of a successful answer.
func ask(ctx context.Context, port *transport.Transport, r request) (io.ReadCloser, error) {
	sent, err := http.NewRequestWithContext(ctx, r.method, port.URL(r.peer)+r.path, r.body)
	if err != nil {
		return nil, err
	}
	if r.span != "" {
		sent.Header.Set("Range", r.span)
	}
	response, err := port.BulkClient().Do(sent)
	if err != nil {
		return nil, fmt.Errorf("%s %w: %w", r.peer, errUnreachable, errors.Unwrap(err))
	}
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusPartialContent {
		return response.Body, nil
	}
	defer response.Body.Close()
	said, _ := io.ReadAll(io.LimitReader(response.Body, 512))
	text := strings.TrimSpace(string(said))
	for _, known := range statuses {
		// A peer that finds a request bad has had it damaged on the way, which is no fault of the first sender's.
		if known.status == response.StatusCode && known.status != http.StatusBadRequest {
			return nil, fmt.Errorf("%w%s", known.err, strings.TrimPrefix(text, known.err.Error()))
		}
	}
	return nil, fmt.Errorf("%s answers: %s", r.peer, text)
}
