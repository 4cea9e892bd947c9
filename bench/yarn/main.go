// Command yarn times one small Java word count on Hadoop's own ResourceManager and NodeManagers (MiniYARNCluster)
// and on jobtracker, in turns, and checks every output. It uses the jars that `make interop-install` fetches.
//
//	go run ./bench/yarn -binary bin/jobtracker
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"example.com/jobtracker/internal/cli/bench"
)

const (
	runLimit = 5 * time.Minute
	// Each of the two nodes has room for this many containers, so that no task waits for another's.
	containersPerNode = 4
	maps, linesPerMap = 3, 1000
)

type benchmark struct {
	binary, cache, programs, dir string
	rounds                       int
}

// contender is a running cluster.
type contender struct {
	name string
	// conf is its clients' HADOOP_CONF_DIR.
	conf string
	// idle reports whether the last job's master has exited.
	idle    func(context.Context) (bool, error)
	stop    func() error
	started time.Duration
	seconds []float64
}

func main() {
	var b benchmark
	flag.StringVar(&b.binary, "binary", "bin/jobtracker", "the jobtracker program")
	flag.StringVar(&b.cache, "cache", ".cache/interop", "the folder that 'make interop-install' fills")
	flag.StringVar(&b.programs, "programs", "interop/yarn", "the folder with the job's settings")
	flag.IntVar(&b.rounds, "rounds", 5, "timed runs on each cluster, after one that is not timed")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := b.run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *benchmark) run(ctx context.Context) (err error) {
	if b.rounds < 1 {
		return errors.New("-rounds must be at least 1")
	}
	for _, path := range []*string{&b.binary, &b.cache, &b.programs} {
		if *path, err = filepath.Abs(*path); err != nil {
			return err
		}
	}
	java, noJava := exec.LookPath("java")
	if _, noJars := os.Stat(filepath.Join(b.cache, "programs.jar")); noJava != nil || noJars != nil {
		fmt.Println("The comparison with YARN is skipped: it needs Java 17, and the jars that `make interop-install` fetches.")
		return nil
	}
	if b.dir, err = os.MkdirTemp("", "jobtracker-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if err := b.prepare(java); err != nil {
		return err
	}
	var contenders []*contender
	for _, start := range []func(context.Context) (*contender, error){b.startJobtracker, b.startHadoop} {
		begun := time.Now()
		c, failure := start(ctx)
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, c.stop()) }()
		c.started, contenders = time.Since(begun), append(contenders, c)
	}
	for round := range b.rounds + 1 {
		for _, c := range contenders {
			took, err := b.wordCount(ctx, c)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			fmt.Fprintf(os.Stderr, "round %d of %d, %s: %.1f s\n", round, b.rounds, c.name, took.Seconds())
			if round > 0 {
				c.seconds = append(c.seconds, took.Seconds())
			}
		}
	}
	fmt.Printf("%d cores, %s/%s. A Java word count of %d maps and 2 reduces: Job.waitForCompletion, median (least to most) of %d.\n", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, maps, b.rounds)
	for _, c := range contenders {
		s := bench.Summarize(c.seconds)
		fmt.Printf("  %-16s %5.1f s (%.1f to %.1f); the cluster started in %.1f s\n", c.name, s.Median, s.Min, s.Max, c.started.Seconds())
	}
	return nil
}

// prepare writes the input, and sets what both clusters pass on to their containers.
func (b *benchmark) prepare(java string) error {
	java, err := filepath.EvalSymlinks(java)
	input, share := filepath.Join(b.dir, "in"), filepath.Join(b.dir, "share/hadoop")
	err = errors.Join(err, os.Setenv("JAVA_HOME", filepath.Dir(filepath.Dir(java))), os.Setenv("HADOOP_COMMON_HOME", b.dir), os.Mkdir(input, 0o777),
		os.MkdirAll(share, 0o777), os.Symlink(filepath.Join(b.cache, "hadoop"), filepath.Join(share, "common")))
	for i := range maps {
		err = errors.Join(err, os.WriteFile(filepath.Join(input, strconv.Itoa(i)), []byte(strings.Repeat("to be or not to be\n", linesPerMap)), 0o666))
	}
	return err
}

func (b *benchmark) java(ctx context.Context, conf string, args ...string) *exec.Cmd {
	classPath := strings.Join([]string{conf, b.programs, filepath.Join(b.cache, "programs.jar"), filepath.Join(b.cache, "hadoop/*")}, ":")
	cmd := exec.CommandContext(ctx, "java", append([]string{"--add-opens=java.base/java.lang=ALL-UNNAMED", "-Djava.io.tmpdir=" + b.dir, "-Dhadoop.tmp.dir=" + b.dir, "-cp", classPath}, args...)...)
	cmd.Dir = b.dir
	return cmd
}

var millis = regexp.MustCompile(`(?m)^MILLIS=(\d+)$`)

func (b *benchmark) wordCount(ctx context.Context, c *contender) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	output := filepath.Join(b.dir, "out")
	defer os.RemoveAll(output)
	said, err := b.java(ctx, c.conf, "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "WordCount", "-conf", filepath.Join(b.programs, "small-jvms.xml"),
		"-D", "yarn.app.mapreduce.am.staging-dir="+filepath.Join(b.dir, "staging"), "in", output).CombinedOutput()
	took := millis.FindSubmatch(said)
	if err != nil || took == nil {
		return 0, errors.Join(err, fmt.Errorf("the client said:\n%s", said))
	}
	if err := checkOutput(output); err != nil {
		return 0, err
	}
	// A master lingers, and must not share the machine with the next run.
	for idle := false; !idle; {
		time.Sleep(100 * time.Millisecond)
		if idle, err = c.idle(ctx); err != nil {
			return 0, err
		}
	}
	return time.ParseDuration(string(took[1]) + "ms")
}

func checkOutput(dir string) error {
	var lines []string
	for _, part := range []string{"part-r-00000", "part-r-00001"} {
		text, err := os.ReadFile(filepath.Join(dir, part))
		if err != nil {
			return err
		}
		lines = append(lines, strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })...)
	}
	slices.Sort(lines)
	const n = maps * linesPerMap
	if got, want := strings.Join(lines, " "), fmt.Sprintf("be\t%d not\t%d or\t%d to\t%d", 2*n, n, n, 2*n); got != want {
		return fmt.Errorf("the output is %q, not %q", got, want)
	}
	return nil
}
