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

// localUmask reads no site file, which a task's account may be unable to. The kernel adds the process's umask.
func (c *Client) localUmask() (fs.FileMode, error) { return c.umask(c.Settings[umaskSetting], 0) }

// hdfsUmask is at least Hadoop's default unless its setting says otherwise: a process's umask of 002 is
// meant for a machine on which each user has a group of their own, which HDFS is not.
func (c *Client) hdfsUmask(conf hadoopconf.Config) (fs.FileMode, error) {
	return c.umask(conf.Get(umaskSetting), processUmask()|hadoopUmask)
}

func (c *Client) umask(setting string, unset fs.FileMode) (fs.FileMode, error) {
	if setting == "" {
		return unset | c.Umask, nil
	}
	mask, err := hadoopconf.ParseUmask(setting)
	return mask | c.Umask, err
}

// swapUmask reads the process's umask. A file that is made in that instant is private rather than open.
var swapUmask = sync.OnceValue(func() fs.FileMode {
	mask := syscall.Umask(0o077)
	syscall.Umask(mask)
	return fs.FileMode(mask)
})
