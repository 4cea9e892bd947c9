package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/colinmarc/hdfs/v2"
	libconf "github.com/colinmarc/hdfs/v2/hadoopconf"

	"example.com/jobtracker/internal/storage/hadoopconf"
)

const (
	nameNodePort = "8020"
	// nameNodeTimeout is how long a hung name node holds a call before the other one is tried.
	nameNodeTimeout = 30 * time.Second
)

const (
	replicationSetting        = "dfs.replication"
	blockSizeSetting          = "dfs.blocksize"
	hostNamesSetting          = "dfs.client.use.datanode.hostname"
	transferProtectionSetting = "dfs.data.transfer.protection"
	transferEncryptionSetting = "dfs.encrypt.data.transfer"
)

func (c *Client) newHDFS(host string) (*hdfsFS, error) {
	if host == "" {
		return nil, errors.New("the URL names no name node")
	}
	conf, err := c.HadoopConfig()
	if err != nil {
		return nil, err
	}
	h := &hdfsFS{retry: c.newRetrier(hdfsTransient)}
	if h.options, err = c.hdfsOptions(conf, host); err != nil {
		return nil, err
	}
	// With several name nodes, silence at the start may be a failover and not a wrong address.
	h.retry.answered.Store(len(h.options.Addresses) > 1)

	if h.umask, err = c.hdfsUmask(conf); err != nil {
		return nil, err
	}
	if h.replication, err = sizeValue(replicationSetting, conf.Get(replicationSetting)); err != nil {
		return nil, err
	}
	h.blockSize, err = sizeValue(blockSizeSetting, blockSizeOf(conf))
	return h, err
}

func blockSizeOf(conf hadoopconf.Config) string {
	const older = "dfs.block.size"
	if conf.Overridden(older) && !conf.Overridden(blockSizeSetting) {
		return conf.Get(older)
	}
	return cmp.Or(conf.Get(blockSizeSetting), conf.Get(older))
}

// checkHDFSProtection refuses values that the library would take for "none".
func (c *Client) checkHDFSProtection(conf hadoopconf.Config) error {
	for _, name := range []string{transferProtectionSetting, transferEncryptionSetting} {
		if err := c.checkFinal(name, func(conf hadoopconf.Config) string { return conf.Get(name) }); err != nil {
			return err
		}
	}
	for _, level := range conf.List(transferProtectionSetting) {
		if !slices.Contains([]string{"authentication", "integrity", "privacy"}, strings.ToLower(level)) {
			return fmt.Errorf("%s in Hadoop's configuration has %.60q; write authentication, integrity or privacy", transferProtectionSetting, level)
		}
	}
	if method := strings.ToLower(conf.Get("hadoop.security.authentication")); method != "" && method != "simple" {
		return fmt.Errorf("hadoop.security.authentication is %.60s, and only simple authentication is supported", method)
	}
	_, err := switchValue(transferEncryptionSetting, conf.Get(transferEncryptionSetting))
	return err
}

func (c *Client) hdfsOptions(conf hadoopconf.Config, host string) (hdfs.ClientOptions, error) {
	if err := c.checkHDFSProtection(conf); err != nil {
		return hdfs.ClientOptions{}, err
	}
	settings := libconf.HadoopConf{}
	for _, name := range []string{hostNamesSetting, transferProtectionSetting, transferEncryptionSetting} {
		// As Hadoop reads them. The library knows only "true", and lists with no spaces.
		settings[name] = strings.ToLower(strings.Join(conf.List(name), ","))
	}
	options := hdfs.ClientOptionsFromConf(settings)
	options.User = c.UserName()
	// DatanodeRecovery stays off, since real data nodes refuse what it sends.
	options.DatanodeDialFunc = dialWithIdleTimeout
	options.NamenodeDialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		return dialNameNode(ctx, network, address, options.UseDatanodeHostname)
	}
	options.NamenodeReadTimeout, options.NamenodeWriteTimeout = nameNodeTimeout, nameNodeTimeout
	var err error
	options.Addresses, err = nameNodes(conf, host)
	return options, err
}

// nameNodes gives the addresses behind a URL's host, which is a name service or one name node.
func nameNodes(conf hadoopconf.Config, host string) ([]string, error) {
	service := serviceOf(host)
	var addresses []string
	for _, id := range conf.List("dfs.ha.namenodes." + service) {
		name := "dfs.namenode.rpc-address." + service + "." + id
		if conf.Get(name) == "" {
			return nil, fmt.Errorf("%s is missing from Hadoop's configuration", name)
		}
		addresses = append(addresses, withPort(conf.Get(name)))
	}
	if addresses == nil {
		addresses = []string{withPort(cmp.Or(conf.Get("dfs.namenode.rpc-address."+host), host))}
	}
	return addresses, nil
}

func serviceOf(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		return name
	}
	return host
}

func withPort(address string) string {
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), nameNodePort)
}

// sizeValue reads a number such as 3 or 128m. It gives 0 if the setting is absent.
func sizeValue(name, value string) (int64, error) {
	text := strings.ToLower(value)
	if text == "" {
		return 0, nil
	}
	shift := map[byte]int{'k': 10, 'm': 20, 'g': 30}[text[len(text)-1]]
	if shift > 0 {
		text = text[:len(text)-1]
	}
	n, err := strconv.ParseInt(text, 10, 64-shift)
	if err != nil || n <= 0 {
		return 0, fmt.Errorf("%s in Hadoop's configuration is %q, which is not a positive number", name, value)
	}
	return n << shift, nil
}
