// Package umask tells this process's umask, which a job takes from its submitter.
package umask

import (
	"sync"
	"syscall"
)

// Current returns the umask that the process had at the first call.
var Current = sync.OnceValue(func() uint32 {
	// The only portable way to read it is to set it. A file made meanwhile is too private, never too open.
	mask := syscall.Umask(0o077)
	syscall.Umask(mask)
	return uint32(mask)
})
