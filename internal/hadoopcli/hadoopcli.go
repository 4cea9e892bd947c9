// Package hadoopcli stands in for the `hadoop` command, as far as mrjob and ordinary streaming
// scripts use it: version, jar and fs, with Hadoop's own output formats and exit statuses.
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

	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/version"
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
  version                       print the version of Hadoop that is matched
  install DIR [DEFAULT_FS]      make DIR a HADOOP_HOME for mrjob and other clients
`

// Run carries out a hadoop command line, without the program's name, and returns its exit status.
// streaming runs a job from Hadoop Streaming's options.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer, streaming func(ctx context.Context, args []string) int) int {
	for len(args) >= 2 && (args[0] == "--config" || args[0] == "--loglevel") {
		if args[0] == "--config" {
			// Set for the whole process, as Hadoop's script does, since the job reads it too.
			if err := setConfDir(args[1]); err != nil {
				return complain(stderr, exitFailed, "hadoop: --config: %v", err)
			}
		}
		args = args[2:]
	}
	if len(args) == 0 {
		fmt.Fprint(stderr, usage)
		return exitFailed
	}
	var client storage.Client
	defer client.Close()
	switch args[0] {
	case "version":
		fmt.Fprintf(stdout, "Hadoop %s\nThis is jobtracker %s, which stands in for it.\n", hadoopVersion, version.Version)
		return 0
	case "fs", "dfs":
		return runFS(ctx, &client, args[1:], stdin, stdout, stderr)
	case "jar":
		return runJar(ctx, &client, args[1:], stderr, streaming)
	case "install":
		return runInstall(args[1:], stdout, stderr)
	case "help", "-h", "-help", "--help":
		fmt.Fprint(stdout, usage)
		return 0
	}
	complain(stderr, exitFailed, "hadoop: jobtracker has no command %q", args[0])
	fmt.Fprint(stderr, usage)
	return exitFailed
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

// runJar never opens the jar, so a script may keep a path to one that is gone.
func runJar(ctx context.Context, client *storage.Client, args []string, stderr io.Writer, streaming func(context.Context, []string) int) int {
	if len(args) == 0 {
		return complain(stderr, exitUsage, "Usage: hadoop jar STREAMING_JAR OPTIONS...")
	}
	jar, args := args[0], args[1:]
	if !strings.Contains(strings.ToLower(filepath.Base(jar)), "streaming") {
		return complain(stderr, exitUsage, "hadoop jar: jobtracker runs no Java, so it cannot run %s: only a jar with \"streaming\" in its name is accepted", jar)
	}
	defaultFS, err := client.DefaultFS()
	if err != nil {
		return complain(stderr, exitFailed, "hadoop jar: %v", err)
	}
	// Plain paths must mean what they meant to the script's `hadoop fs`.
	if defaultFS != "" && !slices.ContainsFunc(args, choosesFS) {
		args = append([]string{"-fs", defaultFS}, args...)
	}
	return streaming(ctx, args)
}

func choosesFS(arg string) bool {
	name, _, _ := strings.Cut(strings.TrimPrefix(arg, "-D"), "=")
	return slices.Contains([]string{"-fs", "--fs", "-dfs", "fs.defaultFS", "fs.default.name"}, name)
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
