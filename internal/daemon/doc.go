// Package daemon is the folder for what servers and node managers both need: the data folder, the port,
// certificates, tokens, the metrics' registry and the checks of `jobtracker doctor`.
//
// May import: api, base, model.
package daemon
