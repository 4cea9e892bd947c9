package nodemanager

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/node/filecache"
	"example.com/jobtracker/internal/node/stall"
)

const (
	stagedPath = "/internal/staged/"
	// fetchStall is how long a server may send nothing before the next is tried.
	fetchStall = 5 * time.Second
	// fetchPatience is how long a file is sought while there is a leader. With none, the attempt waits.
	fetchPatience = time.Minute
)

// fetchFile is the cache's way to the servers.
func (m *manager) fetchFile(ctx context.Context, digest string, save func(io.Reader) error) error {
	giveUp := time.Now().Add(fetchPatience)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		var errs []error
		for _, server := range m.link.servers() {
			err := m.fetchFrom(ctx, server, digest, save)
			if _, local := errors.AsType[*os.PathError](err); err == nil || local {
				return err
			}
			if errors.Is(err, filecache.ErrCorrupt) {
				m.log.Warn("a server's copy of a file is damaged", "server", server, "sha256", digest)
			}
			errs = append(errs, err)
		}
		if !m.link.isConnected() {
			giveUp = time.Now().Add(fetchPatience)
		} else if time.Now().After(giveUp) {
			return errors.Join(errs...)
		}
		if !loop.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

func (m *manager) fetchFrom(ctx context.Context, server, digest string, save func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, m.transport.URL(server)+stagedPath+digest, nil)
	if err != nil {
		return err
	}
	body, err := stall.Do(m.transport.Client(), request, fetchStall)
	if err != nil {
		return err
	}
	defer body.Close()
	return save(body)
}
