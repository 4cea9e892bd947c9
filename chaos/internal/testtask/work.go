package testtask

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/content"
	"example.com/jobtracker/chaos/internal/history"
)

// The counters of a word count. Each attempt counts itself as it starts, so one that does not win has some too.
const (
	CounterGroup = "Chaos"
	MapsCounter  = "Maps"
	WordsCounter = "Words"
)

func count(counter string, amount int) {
	fmt.Fprintf(os.Stderr, "reporter:counter:%s,%s,%d\n", CounterGroup, counter, amount)
}

// readInputs comes before the first beat, so that every record of a step has them all.
func (p *process) readInputs() error {
	if !p.IsStep {
		return nil
	}
	p.Item, p.Inputs = os.Getenv("JOBTRACKER_TASK_ITEM"), map[string]history.Bytes{}
	inputs := os.DirFS("inputs")
	err := fs.WalkDir(inputs, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := inputs.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		p.Inputs[path], err = history.Digest(file)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil // Whether it should have had any is for the judge.
	}
	return err
}

func (p *process) leaveFiles() error {
	for _, planned := range p.Leaves {
		text, _ := io.ReadAll(content.File(p.Attempt, planned.Path).Part(0, planned.Size)) // It never fails.
		if err := errors.Join(os.MkdirAll(filepath.Dir(planned.Path), 0o755), os.WriteFile(planned.Path, text, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// print adds to one stream or the other, and then records that.
func (p *process) print() error {
	if p.PrintBytes == 0 {
		return nil
	}
	stream, to := api.LogStream_STDOUT, os.Stdout
	if rand.IntN(4) == 0 {
		stream, to = api.LogStream_STDERR, os.Stderr
	}
	size, err := io.Copy(to, content.Log(p.Attempt, stream).Part(p.printed[stream], 1+rand.Int64N(p.PrintBytes)))
	if err != nil {
		return err
	}
	p.printed[stream] += size
	file, err := os.OpenFile(p.Prints, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return appendRecord(file, history.Print{Attempt: p.Attempt, At: history.Monotonic(), Bytes: p.printed})
}

// copyInput does not wait for a read or a write that is stuck, once ctx has ended.
func copyInput(ctx context.Context) error {
	done := make(chan error, 1)
	go func() {
		_, err := io.Copy(os.Stdout, os.Stdin)
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ReadPrints returns what tasks have printed, each attempt's in order, with times counted from origin.
func ReadPrints(path string, origin time.Duration) ([]history.Print, error) {
	prints, err := readRecords(path, func(p history.Print) string { return fmt.Sprint(p.Attempt, p.Bytes) })
	for i := range prints {
		prints[i].At -= origin
	}
	return prints, err
}
