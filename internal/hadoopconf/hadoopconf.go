// Package hadoopconf reads Hadoop's XML configuration files, as people really save them: with
// CR LF, a byte order mark, blank lines before the declaration, UTF-16 or Latin-1. It follows
// XInclude to local files, and never fetches anything or expands an entity.
package hadoopconf

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"example.com/jobtracker/internal/lazy"
)

// Property is one setting. An empty Value means unset.
type Property struct {
	Name  string
	Value string // as written: neither trimmed nor expanded
	Final bool   // later files cannot change it
}

// Config is the settings of several files, merged. The zero value is empty.
type Config struct {
	properties map[string]Property
	getenv     func(string) string
}

// SiteDir is the folder of the site files: $HADOOP_CONF_DIR, or else $HADOOP_HOME/etc/hadoop or
// $HADOOP_HOME/conf. It is empty if there is none.
func SiteDir(getenv func(string) string) string {
	home := getenv("HADOOP_HOME")
	if dir := getenv("HADOOP_CONF_DIR"); dir != "" || home == "" {
		return dir
	}
	for _, dir := range []string{filepath.Join(home, "etc", "hadoop"), filepath.Join(home, "conf")} {
		if files, _ := fs.Glob(os.DirFS(dir), "*-site.xml"); len(files) > 0 {
			return dir
		}
	}
	return filepath.Join(home, "etc", "hadoop")
}

// LoadSite reads core-site.xml and hdfs-site.xml from SiteDir. Files that are missing are no error.
func LoadSite(getenv func(string) string) (Config, error) {
	c := Config{properties: map[string]Property{}, getenv: getenv}
	dir := SiteDir(getenv)
	if dir == "" {
		return c, nil
	}
	for _, name := range []string{"core-site.xml", "hdfs-site.xml"} {
		properties, err := ReadFile(filepath.Join(dir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Config{}, err
		}
		for _, p := range properties {
			if !c.properties[p.Name].Final {
				c.properties[p.Name] = p
			}
		}
	}
	return c, nil
}

// Hadoop's own bound on substitutions in one value, and ours on the result.
const (
	maxSubstitutions = 20
	maxValueBytes    = 1 << 20
)

var variable = lazy.Regexp(`\$\{[^}$ ]+\}`)

// Expand replaces each ${name} for which lookup has a value, and then those in the result.
// Like Hadoop, it stops at the first name that has none, or whose value holds itself.
func Expand(value string, lookup func(name string) (string, bool)) string {
	for range maxSubstitutions {
		at := variable().FindStringIndex(value)
		if at == nil || len(value) > maxValueBytes {
			break
		}
		replacement, ok := lookup(value[at[0]+2 : at[1]-1])
		if !ok || strings.Contains(replacement, value[at[0]:at[1]]) {
			break
		}
		value = value[:at[0]] + replacement + value[at[1]:]
	}
	return value
}

// Get gives a setting, trimmed, with ${name}, ${env.NAME} and ${env.NAME:-default} expanded.
func (c Config) Get(name string) string {
	return strings.TrimSpace(Expand(c.properties[name].Value, c.lookup))
}

func (c Config) lookup(name string) (string, bool) {
	if rest, ok := strings.CutPrefix(name, "env."); ok {
		key, fallback, hasFallback := strings.Cut(rest, "-")
		if value := c.getenv(strings.TrimSuffix(key, ":")); value != "" {
			return value, true
		}
		return fallback, hasFallback
	}
	p, ok := c.properties[name]
	return p.Value, ok
}

// List gives a setting that is a comma list.
func (c Config) List(name string) []string {
	var items []string
	for item := range strings.SplitSeq(c.Get(name), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
