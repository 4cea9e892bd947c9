package hadoopcli

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
)

// rights spells a mode as ls does, without its first letter.
func rights(mode fs.FileMode) string {
	text := mode.Perm().String()[1:]
	if mode&fs.ModeSticky != 0 {
		return text[:8] + map[byte]string{'x': "t", '-': "T"}[text[8]]
	}
	return text
}

func modTime(e entry) time.Time { return cmp.Or(e.ModTime, time.Unix(0, 0)) }

func (s *shell) stat(args []string) {
	format := "%y"
	if strings.Contains(args[0], "%") {
		format, args = args[0], args[1:]
	}
	if _, known := s.formatted(format, entry{}); !known || len(args) == 0 {
		s.status = complain(s.stderr, exitUsage, "-stat: it needs a path, and its format takes only %s", "%a %A %b %F %g %n %o %r %u %y %Y and %%")
		return
	}
	for _, e := range s.match(args, s.defaultFS) {
		line, _ := s.formatted(format, e)
		s.printLine("%s", line)
	}
}

func (s *shell) formatted(format string, e entry) (line string, known bool) {
	owner, group := s.account(e)
	octal, kind := fmt.Sprintf("%o", e.Mode.Perm()), "regular file"
	if e.Mode&fs.ModeSticky != 0 {
		octal = fmt.Sprintf("1%03o", e.Mode.Perm())
	}
	if e.IsDir {
		kind = "directory"
	}
	fields := map[byte]any{
		'a': octal, 'A': rights(e.Mode), 'b': e.Size, 'F': kind, 'g': group, 'n': e.Path.Base(), 'o': e.BlockSize, 'r': e.Replication,
		'u': owner, 'y': modTime(e).UTC().Format(time.DateTime), 'Y': modTime(e).UnixMilli(), '%': "%",
	}
	for {
		before, after, found := strings.Cut(format, "%")
		line += before
		if !found {
			return line, true
		}
		if after == "" || fields[after[0]] == nil {
			return "", false
		}
		line, format = line+fmt.Sprint(fields[after[0]]), after[1:]
	}
}

// search is -find. Its expression is a list of tests, all of which must hold.
func (s *shell) search(args []string) {
	split := slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") })
	if split < 0 {
		split = len(args)
	}
	var tests []func(name string) bool
	show := func(name string) { s.printLine("%s", name) }
	for rest := args[split:]; len(rest) > 0; rest = rest[1:] {
		switch word := rest[0]; {
		case word == "-a", word == "-and", word == "-print" && len(rest) == 1:
		case word == "-print0" && len(rest) == 1:
			show = func(name string) { fmt.Fprint(s.stdout, name, "\x00") }
		case (word == "-name" || word == "-iname") && len(rest) > 1 && doublestar.ValidatePattern(rest[1]):
			fold, pattern := strings.Clone, rest[1]
			rest = rest[1:]
			if word == "-iname" {
				fold = strings.ToLower
			}
			tests = append(tests, func(name string) bool { return doublestar.MatchUnvalidated(fold(pattern), fold(name)) })
		default:
			s.status = complain(s.stderr, exitUsage, "-find: %s is not understood; it takes -name PATTERN, -iname PATTERN and, last, -print or -print0", word)
			return
		}
	}
	for _, root := range s.match(orHome(args[:split]), s.defaultFS) {
		s.walk(root, func(e entry) {
			if !slices.ContainsFunc(tests, func(test func(string) bool) bool { return !test(e.Path.Base()) }) {
				show(e.shown)
			}
		})
	}
}
