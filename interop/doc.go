// Package interop tests jobtracker against real servers and real clients: SeaweedFS, MinIO, HDFS, mrjob,
// Hadoop and Spark. Its tests need the build tag "interop"; `make interop` installs them all and runs it.
package interop
