package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/colinmarc/hdfs/v2"
	libconf "github.com/colinmarc/hdfs/v2/hadoopconf"

	"example.com/jobtracker/internal/hadoopconf"
)

const (
	nameNodePort = "8020"
	// nameNodeTimeout is how long a hung name node holds a call before the other one is tried.
	nameNodeTimeout = 30 * time.Second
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

	// A umask of 002 is meant for a machine where each user has a group of their own, which HDFS is not.
	if h.umask, err = c.umask(processUmask() | hadoopUmask); err != nil {
		return nil, err
	}
	if h.replication, err = sizeSetting(conf, "dfs.replication"); err != nil {
		return nil, err
	}
	h.blockSize, err = sizeSetting(conf, "dfs.blocksize")
	return h, err
}

func (c *Client) hdfsOptions(conf hadoopconf.Config, host string) (hdfs.ClientOptions, error) {
	settings := libconf.HadoopConf{}
	for _, name := range []string{
		"dfs.client.use.datanode.hostname", "dfs.data.transfer.protection", "dfs.encrypt.data.transfer",
		"hadoop.security.authentication", "dfs.namenode.kerberos.principal",
	} {
		settings[name] = strings.ToLower(conf.Get(name)) // as Hadoop reads them; the library knows only "true"
	}
	options := hdfs.ClientOptionsFromConf(settings)
	if options.KerberosClient != nil {
		return options, errors.New("hadoop.security.authentication is kerberos, and only simple authentication is supported")
	}
	options.User = c.UserName()
	// DatanodeRecovery stays off, since real data nodes refuse what it sends.
	options.DatanodeDialFunc = dialWatched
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
	service := host
	if name, _, err := net.SplitHostPort(host); err == nil {
		service = name
	}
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

func withPort(address string) string {
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), nameNodePort)
}

// sizeSetting reads a number such as 3 or 128m. It gives 0 if the setting is absent.
func sizeSetting(conf hadoopconf.Config, name string) (int64, error) {
	text := strings.ToLower(conf.Get(name))
	if text == "" {
		return 0, nil
	}
	shift := 10 * (1 + strings.IndexByte("kmg", text[len(text)-1]))
	if shift > 0 {
		text = text[:len(text)-1]
	}
	n, err := strconv.ParseInt(text, 10, 64-shift)
	if err != nil || n <= 0 {
		return 0, fmt.Errorf("%s in Hadoop's configuration is %q, which is not a positive number", name, conf.Get(name))
	}
	return n << shift, nil
}
