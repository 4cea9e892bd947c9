package hadoopcli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/storage"
)

// command is one `hadoop fs` command.
type command struct {
	names    string // space-separated, the usual one first
	flags    string // space-separated
	operands string // for the usage line
	min, max int    // operands; a max of 0 is no limit
	run      func(*shell, []string)
}

func commands() []command {
	return []command{
		{"-ls", "-R -C -d -h -q -t -S -r", "[PATH...]", 0, 0, (*shell).ls},
		{"-lsr", "", "[PATH...]", 0, 0, withFlag("-R", (*shell).ls)},
		{"-du", "-s -h -v -x", "[PATH...]", 0, 0, (*shell).du},
		{"-dus", "-h", "[PATH...]", 0, 0, withFlag("-s", (*shell).du)},
		{"-count", "-h -v -x", "PATH...", 1, 0, (*shell).count},
		{"-stat", "", "[FORMAT] PATH...", 1, 0, (*shell).stat},
		{"-find", "", "PATH... [-name|-iname PATTERN] [-print|-print0]", 0, 0, (*shell).search},
		{"-test", "-e -d -f -s -z", "PATH", 1, 1, (*shell).test},
		{"-cat", "-ignoreCrc", "PATH...", 1, 0, (*shell).cat},
		{"-text", "-ignoreCrc", "PATH...", 1, 0, (*shell).text},
		{"-head", "", "FILE", 1, 1, (*shell).head},
		{"-tail", "", "FILE", 1, 1, (*shell).tail},
		{"-put -copyFromLocal", "-f -p -d", "LOCAL...|- [DEST]", 1, 0, (*shell).put},
		{"-moveFromLocal", "-f -p -d", "LOCAL... DEST", 2, 0, (*shell).moveFromLocal},
		{"-appendToFile", "", "LOCAL...|- DEST", 2, 0, (*shell).appendToFile},
		{"-get -copyToLocal", "-f -p -ignoreCrc", "PATH... [LOCAL]", 1, 0, (*shell).get},
		{"-getmerge", "-nl -skip-empty-file", "PATH... LOCAL", 2, 0, (*shell).getmerge},
		{"-cp", "-f -p -d", "PATH... DEST", 2, 0, (*shell).cp},
		{"-mv", "", "PATH... DEST", 2, 0, (*shell).mv},
		{"-mkdir", "-p", "PATH...", 1, 0, (*shell).mkdir},
		{"-touchz", "", "PATH...", 1, 0, (*shell).touchz},
		{"-touch", "-c", "PATH...", 1, 0, (*shell).touch},
		{"-chmod", "-R", "MODE PATH...", 2, 0, (*shell).chmod},
		{"-chown", "-R", "[OWNER][:GROUP] PATH...", 2, 0, (*shell).chown},
		{"-chgrp", "-R", "GROUP PATH...", 2, 0, (*shell).chgrp},
		{"-setrep", "-R -w", "REPLICAS PATH...", 2, 0, (*shell).setrep},
		{"-rm", "-f -r -R -skipTrash", "PATH...", 1, 0, (*shell).rm},
		{"-rmr", "-f -skipTrash", "PATH...", 1, 0, withFlag("-r", (*shell).rm)},
		{"-rmdir", "--ignore-fail-on-non-empty", "DIR...", 1, 0, (*shell).rmdir},
		{"-expunge", "-immediate", "", 0, 0, (*shell).expunge},
	}
}

func withFlag(flag string, run func(*shell, []string)) func(*shell, []string) {
	return func(s *shell, args []string) {
		s.flags[flag] = true
		run(s, args)
	}
}

func (c command) usage() string {
	words := []string{"hadoop fs", strings.ReplaceAll(c.names, " ", "|")}
	for flag := range strings.FieldsSeq(c.flags) {
		words = append(words, "["+flag+"]")
	}
	return strings.Join(append(words, c.operands), " ")
}

func printFSUsage(w io.Writer) {
	fmt.Fprintln(w, "Usage: hadoop fs [-fs URL] [-conf FILE] [-D NAME=VALUE] COMMAND")
	for _, c := range commands() {
		fmt.Fprintln(w, "  "+c.usage())
	}
}

// shell is one run of `hadoop fs`. As in Hadoop, a failure on one path does not stop the others.
type shell struct {
	ctx       context.Context
	client    *storage.Client
	private   *storage.Client // for what only its owner may see
	defaultFS string
	stdin     io.Reader
	stdout    *bufio.Writer
	stderr    io.Writer
	terminal  bool // stdout is one
	name      string
	flags     map[string]bool
	status    int
	failures  int
	accounts  map[[2]string][2]string // local user and group numbers, to their names
}

func (c *invocation) runFS(ctx context.Context, args []string, stdin io.Reader) int {
	stdout, stderr := c.stdout, c.stderr
	s := &shell{ctx: ctx, stdin: stdin, stdout: bufio.NewWriterSize(stdout, 64<<10), stderr: stderr, flags: map[string]bool{}, accounts: map[[2]string][2]string{}}
	s.terminal = terminal.IsTerminal(stdout)
	options, args, err := readGenericOptions(args)
	if err != nil {
		return complain(stderr, exitUsage, "hadoop fs: %v", err)
	}
	if len(args) == 0 {
		printFSUsage(stderr)
		return exitUsage
	}
	if slices.Contains([]string{"-help", "--help", "-h", "-usage"}, args[0]) {
		printFSUsage(stdout)
		return 0
	}
	all := commands()
	i := slices.IndexFunc(all, func(c command) bool { return slices.Contains(strings.Fields(c.names), args[0]) })
	if i < 0 {
		if err := c.passOn(false); err != nil {
			return complain(stderr, exitFailed, "%s: %v", c.program, err)
		}
		complain(stderr, exitUsage, "%s: Unknown command: jobtracker has only these", args[0])
		printFSUsage(stderr)
		return exitUsage
	}
	s.name = args[0][1:]
	operands, err := s.parse(all[i], args[1:])
	if err != nil {
		complain(stderr, exitUsage, "%s: %v", args[0], err)
		return complain(stderr, exitUsage, "Usage: %s", all[i].usage())
	}
	if s.fail(s.connect(options)) {
		if s.name == "test" {
			return exitUsage // and not "no"
		}
		return s.status
	}
	defer s.client.Close()
	defer s.private.Close()
	all[i].run(s, operands)
	if err := s.stdout.Flush(); err != nil && s.status == 0 {
		s.fail(err)
	}
	return s.status
}

func (s *shell) parse(c command, args []string) ([]string, error) {
	for len(args) > 0 && len(args[0]) > 1 && args[0][0] == '-' {
		flag := args[0]
		args = args[1:]
		if flag == "--" {
			break
		}
		if !slices.Contains(strings.Fields(c.flags), flag) {
			return nil, fmt.Errorf("the option %s is not supported", flag)
		}
		s.flags[flag] = true
	}
	if len(args) < c.min {
		return nil, errors.New("not enough arguments")
	}
	if c.max > 0 && len(args) > c.max {
		return nil, errors.New("too many arguments")
	}
	return args, nil
}

// fail reports an error, if there is one, and says whether there was.
func (s *shell) fail(err error) bool {
	if err != nil {
		_ = s.stdout.Flush()
		s.failures++
		s.status = complain(s.stderr, exitFailed, "%s: %v", s.name, err)
	}
	return err != nil
}

// failAt is fail in Hadoop's words, which clients match: ls: `a': No such file or directory.
func (s *shell) failAt(shown string, err error) bool {
	if err == nil {
		return false
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	text := err.Error()
	switch {
	case errors.Is(err, syscall.ENOTEMPTY):
		text = "Directory is not empty"
	case errors.Is(err, fs.ErrNotExist):
		text = "No such file or directory"
	case errors.Is(err, fs.ErrExist):
		text = "File exists"
	case text != "":
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	return s.fail(fmt.Errorf("`%s': %s", shown, text))
}

// printLine writes one line of a listing. Scripts get names exactly as they are.
func (s *shell) printLine(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if s.terminal || s.flags["-q"] {
		line = printable(line)
	}
	fmt.Fprintln(s.stdout, line)
}
