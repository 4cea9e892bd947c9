package docstest

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// source joins the files under a folder of the checkout whose names match, leaving out this package's.
func source(t *testing.T, folder, names string) string {
	var all strings.Builder
	wanted := regexp.MustCompile(names)
	check(t, filepath.WalkDir(filepath.Join(Root(), folder), func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", ".cache", "dist", "testdata", "docstest"}, entry.Name()):
			return filepath.SkipDir
		case !entry.IsDir() && wanted.MatchString(entry.Name()):
			text, err := os.ReadFile(path)
			all.Write(append(text, '\n'))
			return err
		}
		return nil
	}))
	return all.String()
}

func isSeparator(r rune) bool {
	return r != '_' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
}

// composed matches placeholders, and the names that the code puts together from parts. Metrics have a test of their own.
var composed = regexp.MustCompile(`^(HEX|\w+_X_N|mapreduce_\w+|_start|_length|jobtracker_\w*|\w+_total|JOBTRACKER_DATA_DIR)$`)

// This covers calls, reasons, variables, keys, classes and tests, wherever a page names one.
func TestEveryNameIsInTheSource(t *testing.T) {
	known := map[string]bool{}
	for word := range strings.FieldsFuncSeq(source(t, ".", `\.(go|proto|mk|sh|service|java|py)$|^Makefile$`), isSeparator) {
		known[word] = true
	}
	for code := connect.CodeCanceled; code <= connect.CodeUnauthenticated; code++ {
		known[code.String()] = true
	}
	name := regexp.MustCompile(`^\w*(_|\w[A-Z])\w*$`)
	for _, page := range Pages(t) {
		for _, span := range page.Spans {
			if name.MatchString(span) && !known[span] && !composed.MatchString(span) {
				t.Errorf("%s names %s, which is nowhere in the source", page.Path, span)
			}
		}
	}
}

func TestEveryMakeTargetAndSourcePathExists(t *testing.T) {
	makefiles := "\n" + source(t, ".", `\.mk$|^Makefile$`)
	target := regexp.MustCompile(`(?m)^make ([a-z][\w-]*)`)
	path := regexp.MustCompile(`(?m)(?:^| )(?:\./)?((?:internal|fsm|raftnode|rpc|membership|chaos|api|client|cmd|deploy|bench|interop|examples|testdata)/[\w./*-]*)`)
	for _, page := range Pages(t) {
		text := strings.Join(page.Spans, "\n")
		for _, block := range page.Blocks {
			text += "\n" + block.Text
		}
		for _, match := range target.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(makefiles, "\n"+match[1]+":") {
				t.Errorf("%s names make %s, which is no target", page.Path, match[1])
			}
		}
		for _, match := range path.FindAllStringSubmatch(text, -1) {
			if found, _ := filepath.Glob(filepath.Join(Root(), strings.TrimSuffix(match[1], "..."))); len(found) == 0 {
				t.Errorf("%s names %s, which is not in the checkout", page.Path, match[1])
			}
		}
	}
}
