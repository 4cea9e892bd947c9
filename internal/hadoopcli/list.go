package hadoopcli

import (
	"cmp"
	"fmt"
	"os/user"
	"slices"
	"strconv"
	"time"
)

func (s *shell) ls(args []string) {
	l := lister{shell: s, accounts: map[[2]string][2]string{}}
	for _, e := range s.match(orHome(args), s.defaultFS) {
		if e.IsDir && !s.flags["-d"] {
			l.folder(e)
		} else {
			l.print([]entry{e}, false)
		}
	}
}

type lister struct {
	*shell
	accounts map[[2]string][2]string // local user and group numbers, to their names
}

func (l lister) folder(dir entry) {
	entries := l.children(dir)
	switch {
	case l.flags["-t"]:
		slices.SortStableFunc(entries, func(a, b entry) int { return b.ModTime.Compare(a.ModTime) })
	case l.flags["-S"]:
		slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(b.Size, a.Size) })
	}
	if l.flags["-r"] {
		slices.Reverse(entries)
	}
	if len(entries) > 0 && !l.flags["-R"] && !l.flags["-C"] {
		l.printLine("Found %d items", len(entries))
	}
	l.print(entries, l.flags["-R"])
}

func (l lister) print(entries []entry, recurse bool) {
	ownerWidth, groupWidth, sizeWidth := 0, 0, 10
	for _, e := range entries {
		owner, group := l.account(e)
		ownerWidth, groupWidth, sizeWidth = max(ownerWidth, len(owner)), max(groupWidth, len(group)), max(sizeWidth, len(l.size(e.Size)))
	}
	for _, e := range entries {
		kind, replication := "-", strconv.Itoa(e.Replication)
		if e.IsDir {
			kind, replication = "d", "-"
		}
		owner, group := l.account(e)
		if l.flags["-C"] {
			l.printLine("%s", e.shown)
		} else {
			l.printLine("%s%s %3s %-*s %-*s %*s %s %s", kind, e.Mode.String()[1:], replication, ownerWidth, owner, groupWidth, group,
				sizeWidth, l.size(e.Size), cmp.Or(e.ModTime, time.Unix(0, 0)).Local().Format("2006-01-02 15:04"), e.shown)
		}
		if recurse && e.IsDir && !l.fail(l.ctx.Err()) {
			l.folder(e)
		}
	}
}

// account never gives an empty name, since scripts count a listing's columns.
func (l lister) account(e entry) (owner, group string) {
	ids := [2]string{e.Owner, e.Group}
	if !e.Path.IsLocal() && e.Owner != "" {
		return e.Owner, e.Group
	}
	names, ok := l.accounts[ids]
	if !ok {
		names = [2]string{cmp.Or(e.Owner, l.client.UserName()), cmp.Or(e.Group, l.client.UserName())}
		if u, err := user.LookupId(e.Owner); err == nil {
			names[0] = u.Username
		}
		if g, err := user.LookupGroupId(e.Group); err == nil {
			names[1] = g.Name
		}
		l.accounts[ids] = names
	}
	return names[0], names[1]
}

func (s *shell) size(n int64) string {
	if !s.flags["-h"] || n < 1024 {
		return strconv.FormatInt(n, 10)
	}
	unit, prefixes := int64(1024), "KMGTPE"
	for n/unit >= 1024 {
		unit, prefixes = unit*1024, prefixes[1:]
	}
	if n%unit == 0 {
		return fmt.Sprintf("%d %c", n/unit, prefixes[0])
	}
	return fmt.Sprintf("%.1f %c", float64(n)/float64(unit), prefixes[0])
}

type totals struct{ folders, files, bytes, replicatedBytes int64 }

func (s *shell) total(root entry) (t totals) {
	s.walk(root, func(e entry) {
		if e.IsDir {
			t.folders++
			return
		}
		t.files++
		t.bytes += e.Size
		t.replicatedBytes += e.Size * int64(e.Replication)
	})
	return t
}

func (s *shell) du(args []string) {
	var rows [][3]string
	var widths [2]int
	for _, e := range s.match(orHome(args), s.defaultFS) {
		entries := []entry{e}
		if e.IsDir && !s.flags["-s"] {
			entries = s.children(e)
		}
		for _, e := range entries {
			t := s.total(e)
			row := [3]string{s.size(t.bytes), s.size(t.replicatedBytes), e.shown}
			rows, widths = append(rows, row), [2]int{max(widths[0], len(row[0])), max(widths[1], len(row[1]))}
		}
	}
	for _, row := range rows {
		s.printLine("%-*s  %-*s  %s", widths[0], row[0], widths[1], row[1], row[2])
	}
}

func (s *shell) count(args []string) {
	for _, e := range s.match(args, s.defaultFS) {
		t := s.total(e)
		s.printLine("%12s %12s %18s %s", s.size(t.folders), s.size(t.files), s.size(t.bytes), e.shown)
	}
}

// test exits 1 for "no". A store that cannot be asked is 255, so that a script can tell the two apart.
func (s *shell) test(args []string) {
	if len(s.flags) != 1 {
		s.status = complain(s.stderr, exitUsage, "-test: give exactly one of -e, -d, -f, -s and -z")
		return
	}
	entries, err := s.find(args[0], s.defaultFS)
	if s.fail(err) {
		s.status = exitUsage
		return
	}
	fails := func(e entry) bool {
		return s.flags["-d"] && !e.IsDir || s.flags["-f"] && e.IsDir || s.flags["-s"] && e.Size == 0 || s.flags["-z"] && e.Size != 0
	}
	if len(entries) == 0 || slices.ContainsFunc(entries, fails) {
		s.status = exitFailed
	}
}
