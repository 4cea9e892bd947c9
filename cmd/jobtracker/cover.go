//go:build cover

package main

import "os"

// coverDir is set by the linker for `make cover`. It is built in because tasks run this program too, with an
// environment of their own, and Go would warn on their stderr that GOCOVERDIR is missing.
var coverDir string

// Go reads the variable after a package's variables are set, and before its init functions run.
var _ = os.Setenv("GOCOVERDIR", coverDir)

func init() { _ = os.Unsetenv("GOCOVERDIR") }
