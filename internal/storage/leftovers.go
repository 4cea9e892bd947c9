package storage

import (
	"context"
	"fmt"
	"slices"
)

// A job that is retried after half a commit finds files of its earlier run. It replaces those that it
// writes again. Any other would pass for its output, and may be somebody's own, so it stops the commit.

func (o *Output) leftoversMark() Path { return jobDir(o.dir, o.job).Join("leftovers") }

// noteLeftovers marks an output that holds files before any task has run.
func (o *Output) noteLeftovers(ctx context.Context, c committer) error {
	name, err := o.firstFileBut(ctx, o.dir, nil)
	if name == "" || err != nil {
		return err
	}
	return c.writeScratch(ctx, o.leftoversMark(), nil)
}

func (o *Output) checkLeftovers(ctx context.Context, pub publication) error {
	if _, err := o.client.Stat(ctx, o.leftoversMark()); err != nil {
		return ignoreMissing(err)
	}
	replaced := map[Path]bool{}
	for _, file := range pub.files {
		replaced[o.dir.Join(file.Name)] = true
	}
	name, err := o.firstFileBut(ctx, o.dir, replaced)
	if name != "" {
		return fmt.Errorf("%w, and holds %q, which this run of the job did not write; remove what an earlier run left there, and retry the job", ErrOutputExists, name)
	}
	return err
}

// firstFileBut names a file under dir that readers would take for data, or none. It passes over other jobs' outputs.
func (o *Output) firstFileBut(ctx context.Context, dir Path, except map[Path]bool) (string, error) {
	entries, err := o.client.List(ctx, dir)
	if dir != o.dir && slices.ContainsFunc(entries, func(entry Info) bool { return isProtocolName(entry.Path.Base()) }) {
		return "", nil
	}
	for _, entry := range entries {
		switch name := entry.Path.Base(); {
		case name[0] == '_' || name[0] == '.':
		case entry.IsDir:
			if name, err := o.firstFileBut(ctx, entry.Path, except); name != "" || err != nil {
				return name, err
			}
		case !except[entry.Path]:
			return o.dir.Rel(entry.Path), nil
		}
	}
	return "", ignoreMissing(err)
}
