package main

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"example.com/jobtracker/internal/cli/bench"
)

const (
	wordMapper = `tr -cs A-Za-z '\n'`
	// What Hadoop writes as part-00000 of the word count of dict-gcide.
	hadoopFirstPart = "968673fd666c49a1dfeeb85a179881559327c9a220db562fb9b24fbc862cb6d7"
)

// write makes a file of some pieces.
func (b *benchmark) write(name string, pieces int, piece func(i int) []byte) error {
	file, err := os.Create(b.path(name))
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(file, 1<<20)
	for i := range pieces {
		_, _ = w.Write(piece(i)) // Flush returns the first error.
	}
	return errors.Join(w.Flush(), file.Sync(), file.Close())
}

func (b *benchmark) writeText(name, text string, copies int) error {
	return b.write(name, copies, func(int) []byte { return []byte(text) })
}

// read passes the file out, or the part files in the folder out, to use.
func read(out string, use func(io.Reader) error) error {
	paths, _ := filepath.Glob(filepath.Join(out, "part-*"))
	if len(paths) == 0 {
		paths = []string{out}
	}
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(use(file), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

func digest(out string) (string, error) {
	hash := sha256.New()
	err := read(out, func(r io.Reader) error {
		_, err := io.Copy(hash, r)
		return err
	})
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}

// summary is the same for outputs that hold the same lines in any order.
func summary(out string) (string, error) {
	return sumLines(out, xxhash.Sum64)
}

// wordCounts returns a summary of uniq -c's output for some copies of a text, which is the same for any
// number of them. It leaves out the empty word, which tr prints for each split that starts with no letter.
func wordCounts(copies uint64) func(string) (string, error) {
	return func(out string) (string, error) {
		return sumLines(out, func(line []byte) uint64 {
			digits, word, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
			count, _ := strconv.ParseUint(string(digits), 10, 64)
			if len(word) == 0 {
				return 0
			}
			return xxhash.Sum64(fmt.Appendf(nil, "%s %d %d", word, count/copies, count%copies))
		})
	}
}

func sumLines(out string, hash func(line []byte) uint64) (string, error) {
	var lines int
	var sum uint64
	err := read(out, func(r io.Reader) error {
		scanner := bufio.NewScanner(r)
		for scanner.Scan() {
			lines, sum = lines+1, sum+hash(scanner.Bytes())
		}
		return scanner.Err()
	})
	return fmt.Sprintf("%d lines, hash %x", lines, sum), err
}

// matches returns a check that describe gives want or, if that is empty, what it gave for the first output.
func matches(describe func(string) (string, error), want string) func(string) error {
	return func(out string) error {
		got, err := describe(out)
		if want == "" {
			want = got
		}
		if err == nil && got != want {
			err = fmt.Errorf("got %s, want %s", got, want)
		}
		return err
	}
}

func holds(text string) func(string) error {
	return matches(digest, fmt.Sprintf("%x", sha256.Sum256([]byte(text))))
}

func (b *benchmark) oneLine(ctx context.Context) error {
	if err := b.writeText("line", "key\tvalue\n", 1); err != nil {
		return err
	}
	check, args := holds("key\tvalue\n"), []string{"-input", "line", "-mapper", "cat", "-reducer", "cat"}
	peer := b.hadoop(check, args...)
	_, err := b.race(ctx, "A one-line job", 4*b.runs, peer != nil, append(peer, b.jobs(check, args...)...))
	return err
}

// unpackDictionary never holds the whole text, since Linux counts this process's peak memory in its children's.
func (b *benchmark) unpackDictionary(name string, copies int) error {
	file, err := os.Create(b.path(name))
	if err != nil {
		return err
	}
	for i := 0; i < copies && err == nil; i++ {
		err = read(b.dictionary, func(packed io.Reader) error {
			text, err := gzip.NewReader(packed)
			if err == nil {
				_, err = io.Copy(file, text)
			}
			return err
		})
	}
	return errors.Join(err, file.Sync(), file.Close())
}

func (b *benchmark) wordCount(ctx context.Context) error {
	if _, err := os.Stat(b.dictionary); errors.Is(err, os.ErrNotExist) {
		fmt.Printf("\nThe word count is skipped: it needs %s, from Debian's dict-gcide.\n", b.dictionary)
		return nil
	}
	err := errors.Join(b.unpackDictionary("words", 1), b.unpackDictionary("words10", 10),
		b.writeText("map.sh", "#!/bin/sh\nLC_ALL=C exec "+wordMapper+"\n", 1), b.writeText("reduce.sh", "#!/bin/sh\nLC_ALL=C exec uniq -c\n", 1))
	if err != nil {
		return err
	}
	defer os.Remove(b.path("words10"))
	count := func(input string) []string {
		return []string{"-files", "map.sh,reduce.sh", "-input", input, "-mapper", "map.sh", "-reducer", "reduce.sh", "-numReduceTasks", "4"}
	}
	var want string
	pipeline := shell("shell pipeline", wordMapper+" <words | sort | uniq -c >out", func(out string) (err error) {
		want, err = wordCounts(1)(out)
		return err
	})
	check := func(out string) error {
		return errors.Join(matches(wordCounts(1), want)(out), matches(digest, hadoopFirstPart)(filepath.Join(out, "part-00000")))
	}
	jobs := b.jobs(check, count("words")...)
	contenders := slices.Concat([]contender{pipeline}, jobs, b.hadoop(check, count("words")...))
	small, err := b.race(ctx, "Word count of 40 MB, 4 reducers", b.runs, true, contenders)
	if err != nil {
		return err
	}
	if err := b.taskMemory(ctx, jobs[0]); err != nil {
		return err
	}

	jobs = b.jobs(matches(wordCounts(10), want), count("words10")...)
	large, err := b.race(ctx, "Word count of 400 MB, 4 reducers", b.runs, false, jobs)
	if err != nil {
		return err
	}
	for i, job := range jobs {
		fmt.Printf("  %-16s %.1f times as long as for 40 MB\n", job.name, bench.Summarize(large[i]).Median/bench.Summarize(small[i+1]).Median)
	}
	return b.taskMemory(ctx, jobs[0])
}

func (b *benchmark) sort(ctx context.Context) error {
	// A key of 10 printable bytes, a tab, 88 more and LF.
	random, record := rand.NewChaCha8([32]byte{}), make([]byte, 100)
	err := b.write("records", b.sortRecords, func(int) []byte {
		_, _ = random.Read(record)
		for i, c := range record {
			record[i] = '!' + c%94
		}
		record[10], record[99] = '\t', '\n'
		return record
	})
	if err != nil {
		return err
	}
	defer os.Remove(b.path("records"))
	cores, same := runtime.NumCPU(), matches(digest, "")
	peer := shell("GNU sort", fmt.Sprintf("sort -S %dM --parallel=%d -o out records", 100*cores, cores), same)
	jobs := b.jobs(same, "-input", "records", "-mapper", "cat", "-reducer", "cat")
	title := fmt.Sprintf("Sort of %d MB into one file, with %d MiB of buffers", b.sortRecords/10_000, 100*cores)
	if _, err := b.race(ctx, title, b.runs, true, append([]contender{peer}, jobs...)); err != nil {
		return err
	}
	return b.taskMemory(ctx, jobs[0])
}

// extremes runs the shapes of input that break naive engines.
func (b *benchmark) extremes(ctx context.Context) error {
	err := errors.Join(os.Mkdir(b.path("small"), 0o755), b.writeText("long", strings.Repeat("x", 1000), 100_000))
	for i := 0; i < 10_000 && err == nil; i++ {
		err = os.WriteFile(b.path(fmt.Sprint("small/", i)), fmt.Appendf(nil, "%d\tv\n", i), 0o644)
	}
	err = errors.Join(err,
		b.write("hot", 20_000_000, func(i int) []byte { return fmt.Appendf(nil, "key\t%d\n", i) }),
		b.write("keys", 1_000_000, func(i int) []byte { return fmt.Appendf(nil, "%d\tv\n", i) }))
	keys, summaryErr := summary(b.path("keys"))
	if err := errors.Join(err, summaryErr); err != nil {
		return err
	}
	for _, c := range []struct {
		title string
		jobs  []contender
	}{
		{"One key with 20 million values", b.jobs(holds("20000000\t\n"), "-input", "hot", "-mapper", "cat", "-reducer", "wc -l")},
		{"One line of 100 MB", b.jobs(holds("100000002\t\n"), "-input", "long", "-mapper", "cat", "-reducer", "wc -c")},
		{"10,000 small files", b.jobs(holds("10000\t\n"), "-input", "small", "-mapper", "cat", "-reducer", "wc -l")},
		{"1,000 reducers", b.jobs(matches(summary, keys), "-input", "keys", "-mapper", "cat", "-reducer", "cat", "-numReduceTasks", "1000")},
	} {
		if _, err := b.race(ctx, c.title, 1, false, c.jobs); err != nil {
			return err
		}
		if err := b.taskMemory(ctx, c.jobs[0]); err != nil {
			return err
		}
	}
	return nil
}
