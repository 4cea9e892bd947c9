// Package input finds a job's files, cuts them into splits by Hadoop's rules, and reads a split's records.
package input

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/storage"
)

// MaxSplits bounds a job's maps, and so its files.
const MaxSplits = 200_000

// List returns the input files in order, repeats included. It passes over the job's own output folder,
// which an earlier attempt may have made inside the input.
func List(ctx context.Context, store *storage.Client, in conf.Input, output storage.Path) ([]storage.Info, error) {
	l := lister{store: store, in: in, output: output}
	for _, pattern := range in.Patterns {
		matches, err := store.Glob(ctx, pattern)
		if err != nil {
			return nil, err
		}
		visible := 0
		for _, match := range matches {
			if hidden(match.Path) {
				continue
			}
			visible++
			if err := l.add(ctx, match, true); err != nil {
				return nil, err
			}
		}
		switch {
		case visible > 0:
		case len(matches) > 0:
			return nil, fmt.Errorf("the input %s matches only names that start with _ or a dot, which are skipped", pattern)
		default:
			return nil, &MissingError{pattern}
		}
	}
	return l.files, nil
}

// MissingError is an input that matches nothing.
type MissingError struct{ Pattern storage.Path }

func (e *MissingError) Error() string {
	if strings.ContainsAny(e.Pattern.Name, "*?[{") {
		return fmt.Sprintf("Input Pattern %s matches 0 files", e.Pattern)
	}
	return fmt.Sprintf("Input path does not exist: %s", e.Pattern)
}

func (e *MissingError) Unwrap() error { return fs.ErrNotExist }

func hidden(path storage.Path) bool {
	return strings.HasPrefix(path.Base(), "_") || strings.HasPrefix(path.Base(), ".")
}

type lister struct {
	store   *storage.Client
	in      conf.Input
	output  storage.Path
	files   []storage.Info
	folders int
}

func (l *lister) add(ctx context.Context, info storage.Info, named bool) error {
	switch {
	case info.Path == l.output:
		return nil
	case len(l.files) == MaxSplits, l.folders == MaxSplits:
		return fmt.Errorf("the input has more than the limit of %d files or folders; join small files, or run several jobs", MaxSplits)
	case !info.IsDir:
		l.files = append(l.files, info)
		return checkRegular(info)
	case !named && !l.in.Recursive && l.in.IgnoreSubfolders:
		return nil
	case !named && !l.in.Recursive:
		return errors.New("Not a file: " + info.Path.String() + "; to read folders inside the input, add " +
			"-D mapreduce.input.fileinputformat.input.dir.recursive=true")
	}
	l.folders++
	children, err := l.store.List(ctx, info.Path)
	for i := 0; i < len(children) && err == nil; i++ {
		if !hidden(children[i].Path) {
			err = l.add(ctx, children[i], false)
		}
	}
	return err
}

// checkRegular refuses pipes and devices, whose size of 0 would silently cut the input short.
func checkRegular(info storage.Info) error {
	if !info.Path.IsLocal() || info.Size > 0 || info.Path.Name == os.DevNull {
		return nil
	}
	stat, err := os.Stat(info.Path.Name)
	if err == nil && !stat.Mode().IsRegular() {
		return fmt.Errorf("the input %s is a pipe or a device; save its data to a file first", info.Path)
	}
	return err
}

// Repeats counts the files that an earlier entry of the list names too.
func Repeats(files []storage.Info) int64 {
	seen := map[storage.Path]bool{}
	for _, file := range files {
		seen[file.Path] = true
	}
	return int64(len(files) - len(seen))
}
