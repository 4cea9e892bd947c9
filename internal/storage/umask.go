package storage

import (
	"io/fs"
	"sync"
	"syscall"

	"example.com/jobtracker/internal/hadoopconf"
)

const (
	umaskSetting = "fs.permissions.umask-mode"
	// hadoopUmask is Hadoop's default for that setting.
	hadoopUmask = 0o022
)

// umask gives the bits that new files and folders must not have. unset stands in for Hadoop's setting.
func (c *Client) umask(unset fs.FileMode) (fs.FileMode, error) {
	conf, err := c.HadoopConfig()
	text := conf.Get(umaskSetting)
	if err != nil || text == "" {
		return unset | c.Umask, err
	}
	mask, err := hadoopconf.ParseUmask(text)
	return mask | c.Umask, err
}

// swapUmask reads the process's umask. A file that is made in that instant is private rather than open.
var swapUmask = sync.OnceValue(func() fs.FileMode {
	mask := syscall.Umask(0o077)
	syscall.Umask(mask)
	return fs.FileMode(mask)
})
