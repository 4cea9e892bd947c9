package stall

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestSilenceAndRefusalFail(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/refused":
			http.Error(w, "not here", http.StatusNotFound)
			return
		case "/midway":
			_, _ = w.Write([]byte("a start"))
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	}))
	defer server.Close()
	for _, c := range []struct {
		path, says string
		limit      time.Duration
	}{{"/mute", "sent nothing for 50ms", 50 * time.Millisecond}, {"/midway", "sent nothing for 200ms", 200 * time.Millisecond}, {"/refused", "not here", time.Minute}} {
		request, _ := http.NewRequest(http.MethodGet, server.URL+c.path, nil)
		body, err := Do(server.Client(), request, c.limit)
		if err == nil {
			_, err = io.ReadAll(body)
			body.Close()
		}
		if err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %v", c.path, err)
		}
	}
}
