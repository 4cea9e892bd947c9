// Command mapreduce measures streaming jobs beside the shell's own tools, in one run, and checks every output.
//
//	go run ./bench/mapreduce -binary bin/jobtracker
//
// Jobs run on the local runner and, if JOBTRACKER_SERVERS is set, on that cluster too; its nodes must see -dir.
// With -hadoop, Hadoop's local runner takes turns too, on the one-line job and the 40 MB word count:
//
//	mvn -q -f bench/mapreduce/pom.xml dependency:copy
//	go run ./bench/mapreduce -hadoop "$PWD/.cache/hadoop/*"
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
)

type benchmark struct {
	binary, dir, dictionary string
	hadoopClassPath         string
	runs                    int
	sortRecords             int
}

var workloads = map[string]func(*benchmark, context.Context) error{
	"one-line": (*benchmark).oneLine, "word-count": (*benchmark).wordCount, "sort": (*benchmark).sort, "extremes": (*benchmark).extremes,
}

func main() {
	var b benchmark
	flag.StringVar(&b.binary, "binary", "bin/jobtracker", "the jobtracker program; may also be the only argument")
	flag.StringVar(&b.dir, "dir", os.TempDir(), "where to make the working folder, which needs about 5 GB")
	flag.StringVar(&b.dictionary, "dictionary", "/usr/share/dictd/gcide.dict.dz", "from Debian's dict-gcide")
	flag.StringVar(&b.hadoopClassPath, "hadoop", "", "a class path of absolute paths with Hadoop Streaming, to time its local runner too")
	flag.IntVar(&b.runs, "runs", 5, "timed runs of each contender")
	flag.IntVar(&b.sortRecords, "sort-records", 10_000_000, "100-byte records to sort")
	only := flag.String("only", "one-line,word-count,sort,extremes", "the workloads to run")
	flag.Parse()
	if flag.NArg() > 0 {
		b.binary = flag.Arg(0)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := b.run(ctx, strings.Split(*only, ","))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *benchmark) run(ctx context.Context, names []string) (err error) {
	if b.runs < 1 || b.sortRecords < 1 {
		return fmt.Errorf("-runs and -sort-records must be at least 1")
	}
	if b.binary, err = filepath.Abs(b.binary); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp(b.dir, "jobtracker-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if b.dir, err = filepath.Abs(b.dir); err != nil {
		return err
	}
	fmt.Printf("%d cores, %s/%s. Times are medians (least to most) of runs that take turns.\n", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)
	for _, name := range names {
		workload, known := workloads[name]
		if !known {
			return fmt.Errorf("there is no workload %q", name)
		}
		if err := workload(b, ctx); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}
