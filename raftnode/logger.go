package raftnode

import (
	"context"
	"log/slog"

	"github.com/hashicorp/go-hclog"
)

// newLibraryLogger sends raft's log to the debug level. raft reports each missed
// heartbeat as an error, several times a second; this package logs each change once.
func newLibraryLogger(log *slog.Logger) hclog.Logger {
	if !log.Enabled(context.Background(), slog.LevelDebug) {
		return hclog.NewNullLogger()
	}
	debug := slog.NewLogLogger(log.Handler(), slog.LevelDebug)
	return hclog.New(&hclog.LoggerOptions{Name: "raft", Output: debug.Writer(), Level: hclog.Debug, DisableTime: true})
}
