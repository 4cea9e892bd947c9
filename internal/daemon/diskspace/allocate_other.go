//go:build !linux

package diskspace

import "os"

// Allocate does nothing: servers run on Linux.
func Allocate(*os.File, int64) error { return nil }
