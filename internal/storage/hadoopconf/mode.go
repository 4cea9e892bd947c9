package hadoopconf

import (
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"example.com/jobtracker/internal/base/lazy"
)

// ParseUmask reads fs.permissions.umask-mode: an octal mask, or the rights to keep, as in u=rwx,g=rx,o=.
func ParseUmask(text string) (fs.FileMode, error) {
	text = strings.TrimSpace(text)
	if mask, err := strconv.ParseUint(strings.TrimPrefix(text, "+"), 8, 9); err == nil {
		return fs.FileMode(mask), nil
	}
	kept, ok := ApplySymbolicMode(text, 0)
	if !ok || strings.ContainsAny(text, "Xt") {
		return 0, fmt.Errorf("fs.permissions.umask-mode is %.60q; write an octal mask such as 027, or u=rwx,g=rx,o=", text)
	}
	return fs.ModePerm &^ kept, nil
}

var modeClause = lazy.Regexp(`^([ugoa]*)([-+=])([rwxXt]*)$`)

// ApplySymbolicMode changes a mode as chmod's u+x,go-w does, and reports whether text has that form.
// As in Hadoop, a clause that names nobody is for everybody.
func ApplySymbolicMode(text string, mode fs.FileMode) (fs.FileMode, bool) {
	bits := map[rune]fs.FileMode{
		'u': 0o700, 'g': 0o070, 'o': 0o007 | fs.ModeSticky, 'a': 0o777 | fs.ModeSticky,
		'r': 0o444, 'w': 0o222, 'x': 0o111, 't': fs.ModeSticky,
	}
	if mode.IsDir() || mode&0o111 != 0 {
		bits['X'] = 0o111
	}
	union := func(letters string) (all fs.FileMode) {
		for _, letter := range letters {
			all |= bits[letter]
		}
		return all
	}
	for clause := range strings.SplitSeq(text, ",") {
		parts := modeClause().FindStringSubmatch(strings.TrimSpace(clause))
		if parts == nil {
			return 0, false
		}
		who := union(parts[1])
		if who == 0 {
			who = bits['a']
		}
		switch rights := who & union(parts[3]); parts[2] {
		case "+":
			mode |= rights
		case "-":
			mode &^= rights
		default:
			mode = mode&^who | rights
		}
	}
	return mode, true
}
