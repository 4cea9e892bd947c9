// Package hadoop is the folder for all that stands in for Hadoop: MapReduce, Streaming, the hadoop commands
// and YARN. It reaches a cluster through the public API, and never reads the state machine.
//
// May import: api, base, model, storage, daemon, executor.
package hadoop
