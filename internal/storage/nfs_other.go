//go:build !linux

package storage

import (
	"os"
	"syscall"
)

// refresh has a network file system ask its server about a file or folder, as it does at every open.
func refresh(name string) {
	if f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
		f.Close()
	}
}
