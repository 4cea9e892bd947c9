// Package interop tests jobtracker against real servers and a real client: SeaweedFS, MinIO, HDFS
// and mrjob. Its tests need the build tag "interop"; `make interop` installs them all and runs it.
package interop
