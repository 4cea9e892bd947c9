package mapreduce

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/hadoop/mapreduce/input"
)

// Preflight checks that the output does not exist, and that the input and the files given by URL do.
func Preflight(ctx context.Context, job Job) error {
	c, err := conf.Read(job.Settings)
	if err != nil {
		return err
	}
	store := job.Storage.Client(job.Settings, job.Env)
	defer store.Close()
	if _, err := store.Stat(ctx, c.Output.Dir); err == nil {
		return fmt.Errorf("Output directory %s already exists; remove it or name another", c.Output.Dir) //nolint:staticcheck // Hadoop's words
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := input.List(ctx, store, c.Input, c.Output.Dir); err != nil {
		return err
	}
	for _, file := range c.Fetched {
		if _, err := store.Stat(ctx, file.Path); err != nil {
			return fmt.Errorf("the job's file %s: %w", file.Alias, err)
		}
	}
	return nil
}
