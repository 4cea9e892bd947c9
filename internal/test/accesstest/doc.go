// Package accesstest holds only tests: those of access control, on secure clusters of real processes on loopback.
package accesstest
