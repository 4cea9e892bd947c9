package storage

import (
	"fmt"
	"io/fs"
	"os"
	"strings"

	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/base/umask"
	"example.com/jobtracker/internal/storage/hadoopconf"
)

// SettingKind is what one of Hadoop's settings means to this package.
type SettingKind int

const (
	// NotForStorage is any setting that this package does not read.
	NotForStorage SettingKind = iota
	// Ordinary settings do no harm where a node of cluster version 1 ignores them.
	Ordinary
	// Binding settings protect data or choose a store, so a job must not run without them.
	Binding
	// Credential settings say who calls a store, and never travel with a job.
	Credential
)

const s3Prefix = `fs\.s3[an]?\.(bucket\..+\.)?`

var (
	credentialNames = lazy.Regexp(`^` + s3Prefix + `(access\.key|secret\.key|session\.token|awsAccessKeyId|awsSecretAccessKey|assumed\.role\.arn|proxy\.password)$`)
	bindingNames    = lazy.Regexp(`^(` + s3Prefix + `(endpoint|endpoint\.fips|accesspoint\.(arn|required)|acl\.default|create\.header\..+|` +
		`encryption\.(algorithm|key|context)|server-side-encryption[-.](algorithm|key)|` +
		`canned\.acl|cse\.enabled|enableServerSideEncryption|serverSideEncryption\.kms\.keyId)|dfs\.data\.transfer\.protection|dfs\.encrypt\.data\.transfer)$`)
	ordinaryNames = lazy.Regexp(`^(` + s3Prefix + `(endpoint\.region|path\.style\.access|connection\.ssl\.enabled|create\.storage\.class|` +
		`proxy\.(host|port|username|ssl\.enabled)|aws\.credentials\.provider|security\.credential\.provider\.path)|` +
		`dfs\.(nameservices|ha\.namenodes\..+|namenode\.rpc-address\..+|replication|blocksize|block\.size|client\.use\.datanode\.hostname)|` +
		`fs\.permissions\.umask-mode|hadoop\.security\.(authentication|credential\.provider\.path))$`)
)

// KindOf tells what a setting's name means to this package.
func KindOf(name string) SettingKind {
	switch {
	case !strings.HasPrefix(name, "fs.") && !strings.HasPrefix(name, "dfs.") && !strings.HasPrefix(name, "hadoop.security."):
		return NotForStorage
	case credentialNames().MatchString(name):
		return Credential
	case bindingNames().MatchString(name):
		return Binding
	case ordinaryNames().MatchString(name):
		return Ordinary
	}
	return NotForStorage
}

func (c *Client) hadoopEnv(name string) string {
	if c.HadoopEnv != nil {
		return c.HadoopEnv(name)
	}
	return os.Getenv(name)
}

// HadoopConfig is Client.Settings over Hadoop's site files, which are read once.
func (c *Client) HadoopConfig() (hadoopconf.Config, error) {
	c.confOnce.Do(func() {
		if c.Site != nil {
			c.site = *c.Site
		} else {
			c.site, c.confErr = hadoopconf.LoadSite(c.hadoopEnv)
		}
		c.conf = c.site.With(c.Settings)
	})
	return c.conf, c.confErr
}

// checkFinal refuses a client whose settings go against one that this machine's site files make final.
// get reads the setting from a configuration.
func (c *Client) checkFinal(name string, get func(hadoopconf.Config) string) error {
	if fixed := get(c.site.Finals()); fixed != "" && fixed == get(c.site) && !strings.EqualFold(fixed, get(c.conf)) {
		return fmt.Errorf("%s is final in this machine's Hadoop configuration, and cannot be given another value", name)
	}
	return nil
}

// switchValue reads true or false in any letter case. Anything else is refused, since it may be meant as either.
func switchValue(name, value string) (bool, error) {
	switch strings.ToLower(value) {
	case "true":
		return true, nil
	case "false", "":
		return false, nil
	}
	return false, fmt.Errorf("%s in Hadoop's configuration is %.60q; write true or false", name, value)
}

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
