package storage

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path"
	"strconv"
)

// DefaultFSVariable names the environment variable that overrides Hadoop's fs.defaultFS.
const DefaultFSVariable = "JOBTRACKER_DEFAULT_FS"

// Resolve turns what a user typed into a path that means the same on every node.
//
// A plain path lies on defaultFS, which is a URL such as Hadoop's -fs option takes; if that is
// empty or file:///, it is a local path. hdfs:/// with no host stands for defaultFS, or else for
// Client.DefaultFS, even when that is a local folder or a bucket.
func (c *Client) Resolve(s, defaultFS string) (Path, error) { return c.resolve(s, defaultFS, literal) }

// ResolvePattern is Resolve for Glob: what it adds, such as the working folder, matches only itself.
func (c *Client) ResolvePattern(s, defaultFS string) (Path, error) {
	return c.resolve(s, defaultFS, QuoteGlob)
}

func (c *Client) resolve(s, defaultFS string, quote func(string) string) (Path, error) {
	p, err := parse(s, quote)
	if err != nil {
		return Path{}, err
	}
	plain := !IsURL(s)
	if plain && defaultFS == "" || !plain && (p.Scheme != SchemeHDFS || p.Host != "") {
		return p, nil
	}
	root, err := c.root(defaultFS)
	if err != nil {
		return Path{}, err
	}
	root.Name = quote(root.Name)
	switch {
	case plain && root == localRoot:
		return p, nil
	case root == localRoot:
		return Path{}, fmt.Errorf("%s names no name node, and no default file system is set: point HADOOP_CONF_DIR at Hadoop's configuration or, with no HDFS, set %s to a shared folder or an s3:// URL", s, DefaultFSVariable)
	case plain && !path.IsAbs(s):
		return root.Join(path.Join(quote(c.HomeFolder()), s)), nil
	}
	return root.Join(p.Name), nil
}

var localRoot = Path{Scheme: SchemeFile, Name: "/"}

func (c *Client) root(defaultFS string) (Path, error) {
	if defaultFS == "local" {
		return localRoot, nil
	}
	if defaultFS != "" {
		if root, err := Parse(defaultFS); err != nil || root.Scheme != SchemeHDFS || root.Host != "" {
			return root, err
		}
	}
	configured, err := c.DefaultFS()
	if err != nil || configured == "" {
		return localRoot, err
	}
	return Parse(configured)
}

// DefaultFS is $JOBTRACKER_DEFAULT_FS, or else fs.defaultFS from Hadoop's site files, or else empty.
func (c *Client) DefaultFS() (string, error) {
	if s := c.hadoopEnv(DefaultFSVariable); s != "" {
		if !path.IsAbs(s) && !IsURL(s) {
			return "", fmt.Errorf("%s must be a URL or an absolute path", DefaultFSVariable)
		}
		return s, nil
	}
	conf, err := c.HadoopConfig()
	s := cmp.Or(conf.Get("fs.defaultFS"), conf.Get("fs.default.name"))
	switch {
	case s == "local":
		s = ""
	case s != "" && !path.IsAbs(s) && !IsURL(s):
		s = "hdfs://" + s // Hadoop's old host:port form
	}
	return s, err
}

// HomeFolder is where relative paths lie on the default file system, unless that is the local one.
func (c *Client) HomeFolder() string {
	conf, _ := c.HadoopConfig() // an error shows as soon as the store is used
	return path.Join(cmp.Or(conf.Get("dfs.user.home.dir.prefix"), "/user"), c.UserName())
}

// UserName is the account used on HDFS: $HADOOP_USER_NAME, or else the process's own.
func (c *Client) UserName() string {
	if name := c.hadoopEnv("HADOOP_USER_NAME"); name != "" {
		return name
	}
	if u, err := user.Current(); err == nil {
		return u.Username
	}
	return cmp.Or(c.hadoopEnv("USER"), strconv.Itoa(os.Getuid()))
}
