//go:build !linux

package offheap

// PreferHugePages does nothing on this system.
func PreferHugePages([]byte) {}
