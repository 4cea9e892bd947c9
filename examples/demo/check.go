package main

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

const defaultInputBytes = 8 << 20

// gatherGoSource joins files from the installed Go distribution into one.
func gatherGoSource(ctx context.Context, path string) error {
	root, err := exec.CommandContext(ctx, "go", "env", "GOROOT").Output()
	if err != nil {
		return fmt.Errorf("find Go's source: %w; name your own text with -input", err)
	}
	sources, err := filepath.Glob(filepath.Join(strings.TrimSpace(string(root)), "src", "*", "*.go"))
	if err != nil {
		return err
	}
	var text []byte
	for _, source := range sources {
		part, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		text = append(text, part...)
		if len(text) >= defaultInputBytes {
			break
		}
	}
	return os.WriteFile(path, text, 0o644)
}

// countWords is the independent count. It shares no code with the job.
func countWords(input string) (counts map[string]int, size int64, err error) {
	counts = map[string]int{}
	if input, err = filepath.EvalSymlinks(input); err != nil {
		return nil, 0, fmt.Errorf("read the input: %w", err)
	}
	err = filepath.WalkDir(input, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		// Hadoop skips these names.
		hidden := path != input && strings.ContainsAny(entry.Name()[:1], "._")
		switch {
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || entry.IsDir():
			return nil
		}
		n, err := countFile(path, counts)
		size += n
		return err
	})
	if err == nil && len(counts) == 0 {
		err = fmt.Errorf("%s holds no words", input)
	}
	return counts, size, err
}

func countFile(path string, counts map[string]int) (size int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	var text io.Reader = file
	switch filepath.Ext(path) {
	case ".gz":
		if text, err = gzip.NewReader(file); err != nil {
			return 0, fmt.Errorf("%s: %w", path, err)
		}
	case ".bz2":
		text = bzip2.NewReader(file)
	case ".zst", ".lz4", ".snappy", ".deflate":
		return 0, fmt.Errorf("the demo's own count cannot read %s; unpack it first", path)
	}
	var word []byte
	for reader := bufio.NewReader(text); ; size++ {
		c, err := reader.ReadByte()
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' {
			word = append(word, c)
		} else if len(word) > 0 {
			counts[string(word)]++
			word = word[:0]
		}
		if errors.Is(err, io.EOF) {
			return size, nil
		} else if err != nil {
			return size, err
		}
	}
}

func (d *demo) checkStarts() error {
	tasks, err := os.ReadDir(filepath.Join(d.dir, "starts"))
	if err != nil {
		return err
	}
	for _, task := range tasks {
		record, err := os.ReadFile(filepath.Join(d.dir, "starts", task.Name()))
		if err != nil {
			return err
		}
		if starts := bytes.Count(record, []byte("\n")); starts != 1 {
			return fmt.Errorf("%s started %d times", task.Name(), starts)
		}
	}
	fmt.Fprintln(d.out)
	d.sayf("No task restarted: each of %d tasks recorded exactly one start.", len(tasks))
	return nil
}

func (d *demo) checkOutput(want map[string]int) error {
	output := filepath.Join(d.dir, "output")
	if _, err := os.Stat(filepath.Join(output, "_SUCCESS")); err != nil {
		return err
	}
	parts, err := filepath.Glob(filepath.Join(output, "part-*"))
	if err != nil {
		return err
	}
	seen, total := map[string]bool{}, 0
	for _, part := range parts {
		text, err := os.ReadFile(part)
		if err != nil {
			return err
		}
		for line := range strings.Lines(string(text)) {
			fields := strings.Fields(line)
			if len(fields) == 1 {
				continue // tr gives an empty word where a split starts with no letter
			}
			if len(fields) != 2 || seen[fields[1]] || fields[0] != strconv.Itoa(want[fields[1]]) {
				return fmt.Errorf("%s has the line %q, which the independent count does not bear out", filepath.Base(part), line)
			}
			seen[fields[1]], total = true, total+want[fields[1]]
		}
	}
	if len(seen) != len(want) {
		return fmt.Errorf("the job found %d different words, and the independent count %d", len(seen), len(want))
	}
	d.sayf("The output matches an independent count: %d words, %d of them different.", total, len(seen))
	return nil
}
