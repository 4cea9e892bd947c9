package streaming

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/model/archivename"
	"example.com/jobtracker/internal/storage"
)

// readFiles gathers the files to ship: local ones in the job, the others in its settings.
func (p *parser) readFiles() error {
	for _, source := range []struct {
		name             string
		lists            []string
		archive, localFS bool // whether a plain path is local, whatever the default file system
	}{
		{"-files", p.options["files"], false, true},
		{"-archives", p.options["archives"], true, true},
		{"-file", p.options["file"], false, true},
		{"-cacheFile", p.options["cacheFile"], false, false},
		{"-cacheArchive", p.options["cacheArchive"], true, false},
		{"tmpfiles", []string{p.take("tmpfiles")}, false, true},
		{"tmparchives", []string{p.take("tmparchives")}, true, true},
		{conf.CacheFiles, []string{p.take(conf.CacheFiles)}, false, false},
		{conf.CacheArchives, []string{p.take(conf.CacheArchives)}, true, false},
	} {
		for item := range strings.FieldsFuncSeq(strings.Join(source.lists, ","), func(c rune) bool { return c == ',' }) {
			err := p.ship(strings.TrimSpace(item), source.archive, source.localFS)
			if errors.Is(err, fs.ErrNotExist) {
				return fail(ExitNotFound, "%s: %w", source.name, err)
			} else if err != nil {
				return fail(ExitFailed, "%s: %w", source.name, err)
			}
		}
	}
	return nil
}

func (p *parser) ship(item string, archive, localFS bool) error {
	source, alias, _ := strings.Cut(item, "#")
	if source == "" {
		return fmt.Errorf("%q names no file", item)
	}
	if localFS && !storage.IsURL(source) {
		source = "file:" + p.local(source)
	}
	path, err := p.store.Resolve(p.anchor(source, p.cwd), p.settings[conf.DefaultFS])
	if err != nil {
		return err
	}
	// Hadoop takes each item as a URI. A local name that holds a % of its own is taken as it stands.
	if _, err := os.Stat(path.Name); err != nil || !path.IsLocal() {
		path.Name = conf.Unescape(path.Name)
	}
	if !path.IsLocal() || path.Base() != "*" {
		return p.addFile(path, cmp.Or(conf.Unescape(alias), path.Base()), archive)
	}
	entries, err := os.ReadDir(filepath.Dir(path.Name))
	for i := 0; i < len(entries) && err == nil; i++ {
		err = p.addFile(path.Dir().Join(entries[i].Name()), entries[i].Name(), archive)
	}
	return err
}

func (p *parser) addFile(path storage.Path, alias string, archive bool) error {
	switch earlier := p.shipped[alias]; {
	case !conf.ValidAlias(alias):
		return fmt.Errorf("the alias %q is not a plain file name", alias)
	case earlier == path.String():
		return nil
	case earlier != "":
		return fmt.Errorf("%s and %s would both be named %s in the task's folder; give one an alias with #", earlier, path, alias)
	}
	p.shipped[alias] = path.String()
	if archive && archivename.Format(path.Name) == "" {
		p.warn("%s is not named like an archive, so, as in Hadoop, it is shipped as it is", path)
		archive = false
	}
	if !path.IsLocal() {
		name := conf.CacheFiles
		if archive {
			name = conf.CacheArchives
		}
		p.settings[name] = strings.TrimPrefix(p.settings[name]+","+conf.Fetched{Path: path, Alias: alias}.String(), ",")
		return nil
	}
	info, err := os.Stat(path.Name)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() && (!info.IsDir() || archive) {
		return fmt.Errorf("%s is not a regular file", path.Name)
	}
	p.Job.Files = append(p.Job.Files, mapreduce.File{Path: path.Name, Alias: alias, Archive: archive})
	return nil
}
