package storage

import (
	"io/fs"

	"example.com/jobtracker/internal/base/umask"
	"example.com/jobtracker/internal/storage/hadoopconf"
)

const (
	umaskSetting = "fs.permissions.umask-mode"
	// hadoopUmask is Hadoop's default for that setting.
	hadoopUmask = 0o022
)

// localUmask reads no site file, which a task's account may be unable to. The kernel adds the process's umask.
func (c *Client) localUmask() (fs.FileMode, error) { return c.maskFrom(c.Settings[umaskSetting], 0) }

// hdfsUmask is at least Hadoop's default unless its setting says otherwise: a process's umask of 002 is
// meant for a machine on which each user has a group of their own, which HDFS is not.
func (c *Client) hdfsUmask(conf hadoopconf.Config) (fs.FileMode, error) {
	return c.maskFrom(conf.Get(umaskSetting), fs.FileMode(umask.Current())|hadoopUmask)
}

func (c *Client) maskFrom(setting string, unset fs.FileMode) (fs.FileMode, error) {
	if setting == "" {
		return unset | c.Umask, nil
	}
	mask, err := hadoopconf.ParseUmask(setting)
	return mask | c.Umask, err
}
