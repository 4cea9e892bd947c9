package rpc

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/control/backup"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/raftnode"
)

// backupChunkBytes is under the size at which replies are compressed.
const backupChunkBytes = 128 << 10

var backupIncludes = map[api.BackupRequest_Include]backup.Include{api.BackupRequest_DISKS: backup.Disks, api.BackupRequest_FILES: backup.Files, api.BackupRequest_ALL: backup.All}

// backUp streams this server's state, once that holds all that was acknowledged before the call.
func (c *call) backUp(ctx context.Context, r *api.BackupRequest, stream *connect.ServerStream[api.BackupResponse]) error {
	include, known := backupIncludes[r.Include]
	if !known {
		return fail(api.Error_INVALID, "a backup includes DISKS, FILES or ALL")
	}
	// Before catching up, so that this state is past all that any server had applied when it stopped deleting.
	keep := c.Store.Keep(ctx)
	defer keep.Release()
	if !r.Stale {
		if err := c.catchUp(ctx); err != nil {
			return err
		}
	}
	view, self := c.Machine.View(), c.Raft.Status()
	if view.Meta().Index == 0 {
		return fail(api.Error_WRONG_STATE, "%s has loaded no state; ask another server, or use `jobtracker cluster recover`", self.Name)
	}
	keep.Narrow(view)
	// What a restore says may be lost starts from this time, and a stale state is only known to be whole up to its last entry.
	taken := c.Leadership.Now()
	if r.Stale {
		taken = time.UnixMicro(view.Meta().WallMicros)
	}
	chunks := &chunkWriter{stream: stream, controller: http.NewResponseController(c.writer)}
	buffered := bufio.NewWriterSize(chunks, backupChunkBytes)
	source := backup.Source{
		Manifest: backup.Manifest{ClusterID: self.ClusterID, Server: self.Name, Version: version.Version, Taken: taken.UTC(), Include: include},
		View:     view,
		Open:     func(o store.Object) (io.ReadCloser, error) { return c.Store.OpenObject(ctx, o) },
		Sized:    func(bytes int64) { chunks.total = bytes },
	}
	if include.HasSegments() {
		copies, err := keep.OpenCopies(ctx, view, r.Stale)
		if err != nil {
			return err
		}
		for _, open := range copies {
			source.OpenSegments = append(source.OpenSegments, backup.OpenSegment{Name: open.Name, Size: open.Size, Copy: func(to io.Writer) error { return open.Copy(ctx, to) }})
		}
	}
	if err := backup.Write(buffered, source); err != nil {
		return err
	}
	return buffered.Flush()
}

// catchUp waits until this server has applied as much as the leader had when it was asked.
func (c *call) catchUp(ctx context.Context) error {
	status, err := askLeader(ctx, c, apiconnect.ClusterServiceGetStatusProcedure, read, (*call).getStatus, &api.GetStatusRequest{})
	if err != nil {
		return err
	}
	for _, server := range status.Servers {
		if server.State != "leader" {
			continue
		}
		for giveUp := time.Now().Add(leaderWait); c.Raft.Status().AppliedIndex < server.AppliedIndex; {
			if time.Now().After(giveUp) || !c.pause(ctx, c.Machine.Changed(), 10*time.Millisecond) {
				return fail(api.Error_UNAVAILABLE, "this server lags behind the leader")
			}
		}
		return nil
	}
	return raftnode.ErrNotLeader
}

// chunkWriter sends a backup as a stream's messages. A write fails if the reader stalls.
type chunkWriter struct {
	stream     *connect.ServerStream[api.BackupResponse]
	controller *http.ResponseController
	total      int64
}

func (w *chunkWriter) Write(p []byte) (written int, err error) {
	for chunk := range slices.Chunk(p, backupChunkBytes) {
		_ = w.controller.SetWriteDeadline(time.Now().Add(writeTimeout)) // If the connection has gone, the send says so.
		if err := w.stream.Send(&api.BackupResponse{Data: chunk, TotalBytes: w.total}); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	_ = w.controller.SetWriteDeadline(time.Time{})
	return written, nil
}
