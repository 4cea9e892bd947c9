// Package hadoopcli stands in for the hadoop, hdfs, mapred and yarn commands, as far as mrjob and ordinary
// streaming scripts use them, with Hadoop's own output formats and exit statuses. fs.go has the table of
// `hadoop fs` commands, each of which is a method of shell.
package hadoopcli

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/storage"
)

// hadoopVersion is the release whose behaviour is matched. Clients choose their options by it.
const hadoopVersion = "3.4.1"

const (
	exitFailed = 1
	exitUsage  = 255
)

const usage = `Usage: hadoop [--config DIR] COMMAND

  fs ...                        work with files (see hadoop fs -help)
  jar STREAMING_JAR OPTIONS...  run a streaming job (see jobtracker streaming -help)
  job -kill JOB...              kill jobs
  version                       print the version of Hadoop that is matched
  install DIR [DEFAULT_FS]      make DIR a HADOOP_HOME for mrjob and other clients

That folder also has hdfs dfs, hdfs getconf -confKey, mapred streaming, mapred job -kill,
yarn jar and yarn application -kill. Any other command goes to Hadoop's own, if it is on PATH.
`

// Host is the rest of the command line. Its functions return an exit status.
type Host struct {
	// Streaming runs a job from Hadoop Streaming's options. Its plain paths lie on defaultFS, unless the options choose otherwise.
	Streaming func(ctx context.Context, defaultFS string, args []string) int
	// Jobtracker runs a jobtracker command.
	Jobtracker func(ctx context.Context, args []string) int
}

// invocation is one run of one of the programs.
type invocation struct {
	Host
	program        string
	typed          []string // all its arguments
	stdout, stderr io.Writer
}

// Run carries out a hadoop command line, without the program's name, and returns its exit status.
// A first argument of hdfs, mapred or yarn stands for that program.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer, host Host) int {
	c := &invocation{Host: host, program: "hadoop", stdout: stdout, stderr: stderr}
	if len(args) > 0 && slices.Contains(programs, args[0]) {
		c.program, args = args[0], args[1:]
	}
	c.typed = args
	for ; len(args) >= 2 && (args[0] == "--config" || args[0] == "--loglevel"); args = args[2:] {
		if args[0] == "--config" {
			// Set for the whole process, as Hadoop's script does, since the job reads it too.
			if err := setConfDir(args[1]); err != nil {
				return complain(stderr, exitFailed, "%s: --config: %v", c.program, err)
			}
		}
	}
	if len(args) == 0 {
		fmt.Fprint(stderr, usage)
		return exitFailed
	}
	switch command := c.program + " " + args[0]; {
	case args[0] == "version":
		return c.print(fmt.Sprintf("Hadoop %s\nThis is jobtracker %s, which stands in for it.\n", hadoopVersion, version.Version))
	case slices.Contains([]string{"help", "-h", "-help", "--help"}, args[0]):
		return c.print(usage)
	case command == "hadoop fs", command == "hadoop dfs", command == "hdfs dfs":
		return c.runFS(ctx, args[1:], stdin)
	case command == "hadoop jar" && len(args) == 1, command == "yarn jar" && len(args) == 1:
		return complain(stderr, exitUsage, "Usage: %s STREAMING_JAR OPTIONS...", command)
	case command == "hadoop jar", command == "yarn jar":
		// The jar is never opened, so a script may keep a path to one that is gone.
		if jar := strings.ToLower(filepath.Base(args[1])); strings.Contains(jar, "streaming") {
			return c.stream(ctx, args[2:])
		}
	case command == "mapred streaming", args[0] == streamingClass:
		return c.stream(ctx, args[1:])
	case command == "hdfs getconf" && len(args) == 3 && strings.EqualFold(args[1], "-confKey"):
		return c.getconf(args[2])
	case command == "hadoop install":
		return runInstall(args[1:], stdout, stderr)
	}
	return c.other(ctx, args)
}

func (c *invocation) print(text string) int {
	if _, err := io.WriteString(c.stdout, text); err != nil {
		return complain(c.stderr, exitFailed, "%s: %v", c.program, err)
	}
	return 0
}

func setConfDir(dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if _, err := os.ReadDir(dir); err != nil {
		return err
	}
	return os.Setenv("HADOOP_CONF_DIR", dir)
}

const streamingClass = "org.apache.hadoop.streaming.HadoopStreaming"

func (c *invocation) stream(ctx context.Context, args []string) int {
	if len(args) > 0 && args[0] == streamingClass {
		args = args[1:]
	}
	defaultFS, err := new(storage.Client).DefaultFS()
	if err != nil {
		return complain(c.stderr, exitFailed, "%s: %v", c.program, err)
	}
	// Plain paths must mean what they meant to the script's `hadoop fs`.
	return c.Streaming(ctx, defaultFS, args)
}

// complain prints one line and returns status.
func complain(stderr io.Writer, status int, format string, args ...any) int {
	fmt.Fprintln(stderr, printable(fmt.Sprintf(format, args...)))
	return status
}

// printable keeps a file's name from acting on a terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return '?'
		}
		return r
	}, s)
}
