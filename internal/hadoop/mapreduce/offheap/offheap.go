// Package offheap maps large buffers outside the Go heap. Only the pages that are touched cost memory,
// freeing is immediate, and the collector does not take their size as leave to let garbage pile up.
package offheap

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Alloc returns size zeroed, page-aligned bytes, which the caller must Free.
func Alloc(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("reserve %d MiB of memory: %w", size>>20, err)
	}
	return memory, nil
}

// Free releases a result of Alloc or Append, which may have been shortened. It ignores nil.
func Free(memory []byte) {
	if cap(memory) > 0 {
		_ = unix.Munmap(memory[:cap(memory)]) // fails only for memory that is not ours
	}
}

// Append is append for a buffer that is nil or came from this package.
func Append(buffer, data []byte) ([]byte, error) {
	if need := len(buffer) + len(data); need > cap(buffer) {
		// Untouched pages are free, so growing steeply keeps copies, and with them the peak, small.
		larger, err := Alloc(min(16*need, need+1<<30))
		if err != nil {
			return buffer, err
		}
		larger = append(larger[:0], buffer...)
		Free(buffer)
		buffer = larger
	}
	return append(buffer, data...), nil
}
