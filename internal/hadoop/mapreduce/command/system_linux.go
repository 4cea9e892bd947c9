package command

import (
	"os"

	"golang.org/x/sys/unix"
)

const ioctlWaitingBytes = unix.TIOCINQ

// growPipe asks for a pipe of the given size and returns the size granted, or less.
func growPipe(pipe *os.File, size int) (granted int) {
	control(pipe, func(fd int) { granted, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, size) })
	return granted
}
