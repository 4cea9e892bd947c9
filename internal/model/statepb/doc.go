// Package statepb holds the messages of the Raft log and of snapshots, generated from internal/model/proto.
// They are stored, so no field's number or meaning may change.
package statepb
