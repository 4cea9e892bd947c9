// Package sentence holds all that the state machine says to users, as formats for fmt.
//
// These are stored: in diagnostics, and in the results that are kept for request IDs. Replicas hash what they
// store, so a sentence is part of its cluster version's format, and cannot be reworded. Keep a new one to the
// facts. A hint that names a command or a flag belongs at the edge, in rpc or the command line, where it can change.
package sentence
