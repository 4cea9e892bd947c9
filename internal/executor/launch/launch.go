// Package launch is what all that start users' programs share: the variables that size their thread pools,
// and words for why a program would not start, which name the cause and the fix.
// The kernel answers "no such file or directory" alike for a missing program, a missing interpreter
// and a script saved with CR LF line endings.
package launch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Explain rewords err, which came from starting program in the folder dir ("" for the current one).
// The program is a path, or a bare name that was not found on PATH. The result wraps err.
func Explain(err error, program, dir string) error {
	if err == nil {
		return nil
	}
	reason := Diagnose(program, dir)
	if reason == "" {
		reason = describe(err, program)
	}
	return &startError{fmt.Sprintf("cannot start %q: %s", program, reason), err}
}

type startError struct {
	message string
	cause   error
}

func (e *startError) Error() string { return e.message }
func (e *startError) Unwrap() error { return e.cause }

func describe(err error, program string) string {
	switch {
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist) && !strings.Contains(program, "/"):
		return "it is not on PATH; install it where the task runs, or ship it with the job"
	case errors.Is(err, fs.ErrNotExist):
		return "there is no such file where the task runs; correct the path, or ship the file with the job"
	case errors.Is(err, syscall.ENOEXEC):
		return "it is neither a program for this machine nor a script; begin a script with a line such as #!/bin/sh"
	case errors.Is(err, fs.ErrPermission):
		return "it may not be executed; run chmod +x on it, and check that it is not a folder"
	case errors.Is(err, syscall.E2BIG):
		return "its arguments and environment are too large; ship large values in a file"
	}
	return err.Error()
}

// Diagnose says what is wrong with the first line of the script at path (relative to dir), or returns "".
// It is also of use after exit status 126 or 127, which is how "#!/usr/bin/env python3" fails.
func Diagnose(path, dir string) string {
	line := firstLine(resolve(path, dir))
	if bytes.HasPrefix(line, []byte("\xef\xbb\xbf#!")) {
		return "a byte order mark (BOM) hides the script's #! line; save it as UTF-8 without a BOM"
	}
	if !bytes.HasPrefix(line, []byte("#!")) {
		return ""
	}
	if bytes.HasSuffix(line, []byte("\r")) {
		return "the script's first line ends in CR LF (Windows line endings), so the CR is taken as part of " +
			"the interpreter's name; save it with LF endings, for example with dos2unix"
	}
	words := strings.Fields(string(line[2:]))
	if len(words) == 0 {
		return "the script's #! line names no interpreter"
	}
	if _, err := os.Stat(resolve(words[0], dir)); err != nil {
		return missingInterpreter(words[0])
	}
	if filepath.Base(words[0]) != "env" {
		return ""
	}
	for _, word := range words[1:] {
		if strings.HasPrefix(word, "-") || strings.Contains(word, "=") {
			continue
		}
		if strings.Contains(word, "/") {
			word = resolve(word, dir)
		}
		if _, err := exec.LookPath(word); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			return missingInterpreter(word)
		}
		break
	}
	return ""
}

// HasCRLF reports whether the first line of the file at path (relative to dir) ends in CR LF.
func HasCRLF(path, dir string) bool {
	return bytes.HasSuffix(firstLine(resolve(path, dir)), []byte("\r"))
}

func missingInterpreter(name string) string {
	return fmt.Sprintf("the script's interpreter %q is not installed where the task runs; install it or change the #! line", name)
}

func resolve(path, dir string) string {
	if dir == "" || filepath.IsAbs(path) {
		return path
	}
	return dir + string(filepath.Separator) + path
}

// firstLine returns the start of a regular file up to its first LF, or nil.
func firstLine(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	head := make([]byte, 512)
	n, _ := io.ReadFull(file, head)
	line, _, _ := bytes.Cut(head[:n], []byte("\n"))
	return line
}
