//go:build !linux

package command

import "os"

const ioctlWaitingBytes = 0x4004667f // FIONREAD on macOS and the BSDs

func growPipe(*os.File, int) int { return 0 }
