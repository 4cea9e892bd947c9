package offheap

import "golang.org/x/sys/unix"

// PreferHugePages hints that memory, which came from Alloc, will be used densely or at random.
func PreferHugePages(memory []byte) {
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // only a hint
}
