// Package storage reads and writes files on a local or shared file system, S3 and HDFS, and commits
// a job's output on each of them exactly once (see Output).
//
// Credentials come from the process's own environment and files, and appear in no error. Errors
// match fs.ErrNotExist, fs.ErrExist and fs.ErrPermission on every back end. Transient faults of a
// network store are retried here, for a bounded time. A Client is safe for concurrent use, and
// does nothing until a path is used.
//
// Its folder is for users' files wherever they lie: the file systems, their settings, and packing, unpacking
// and compression.
//
// May import: base, model.
package storage
