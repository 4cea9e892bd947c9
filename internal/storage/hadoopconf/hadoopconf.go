// Package hadoopconf reads Hadoop's XML configuration files, in the encoding that a byte order mark or
// the declaration names. It follows XInclude to local files, and never fetches anything or expands an entity.
package hadoopconf

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/base/units"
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
	overrides  map[string]string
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

// LoadSite reads the site files that configure storage from SiteDir. Files that are missing are no error.
func LoadSite(getenv func(string) string) (Config, error) {
	return load(getenv, func(name string) string { return name }, "core-site.xml", "emrfs-site.xml", "hdfs-site.xml")
}

// LoadJobSite is LoadSite for all the files that Hadoop Streaming reads. newName gives a setting's current name.
func LoadJobSite(getenv func(string) string, newName func(string) string) (Config, error) {
	return load(getenv, newName, "core-site.xml", "emrfs-site.xml", "mapred-site.xml", "yarn-site.xml", "hdfs-site.xml")
}

// load takes the files from the weakest to the strongest.
func load(getenv func(string) string, newName func(string) string, files ...string) (Config, error) {
	c := Config{properties: map[string]Property{}, getenv: getenv}
	dir := SiteDir(getenv)
	if dir == "" {
		return c, nil
	}
	// Without its settings, paths would lie on the local disk and output would go unprotected.
	if _, err := os.Stat(dir); err != nil && getenv("HADOOP_CONF_DIR") != "" {
		return Config{}, fmt.Errorf("HADOOP_CONF_DIR must name a folder that can be read, or be unset: %w", err)
	}
	for _, name := range files {
		properties, err := ReadFile(filepath.Join(dir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Config{}, err
		}
		for _, p := range properties {
			p.Name = newName(p.Name)
			// As in Hadoop, a property with no value leaves an earlier one alone.
			if earlier := c.properties[p.Name]; !earlier.Final {
				p.Value = cmp.Or(p.Value, earlier.Value)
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
	value, _ := c.raw(name)
	return strings.TrimSpace(Expand(value, c.lookup))
}

func (c Config) raw(name string) (string, bool) {
	if value, ok := c.overrides[name]; ok {
		return value, true
	}
	value := c.properties[name].Value
	return value, value != ""
}

// Property gives a setting as the files have it.
func (c Config) Property(name string) Property { return c.properties[name] }

// With lays settings over those of the files, as -D does. An empty one hides the files' value.
func (c Config) With(overrides map[string]string) Config {
	c.overrides = overrides
	return c
}

// Has reports whether a setting is present, be it blank.
func (c Config) Has(name string) bool {
	_, ok := c.raw(name)
	return ok
}

// Overridden reports whether a setting comes from With.
func (c Config) Overridden(name string) bool {
	_, ok := c.overrides[name]
	return ok
}

// Names lists the settings in order.
func (c Config) Names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(c.properties)), maps.Keys(c.overrides))
	slices.Sort(names)
	return slices.Compact(names)
}

// Finals is the settings that the files make final.
func (c Config) Finals() Config {
	finals := Config{properties: map[string]Property{}, getenv: c.getenv}
	for name, p := range c.properties {
		if p.Final {
			p.Value = c.Get(name)
			finals.properties[name] = p
		}
	}
	return finals
}

func (c Config) lookup(name string) (string, bool) {
	if rest, ok := strings.CutPrefix(name, "env."); ok && c.getenv != nil {
		key, fallback, hasFallback := strings.Cut(rest, "-")
		if value := c.getenv(strings.TrimSuffix(key, ":")); value != "" {
			return value, true
		}
		return fallback, hasFallback
	}
	return c.raw(name)
}

// List gives a setting that is a comma list.
func (c Config) List(name string) []string { return units.List(c.Get(name)) }
