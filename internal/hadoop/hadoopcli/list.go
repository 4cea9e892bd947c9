package hadoopcli

import (
	"cmp"
	"fmt"
	"os/user"
	"slices"
	"strconv"
)

func (s *shell) ls(args []string) {
	for _, e := range s.match(orHome(args), s.defaultFS) {
		if e.IsDir && !s.flags["-d"] {
			s.listFolder(e)
		} else {
			s.listEntries([]entry{e}, false)
		}
	}
}

func (s *shell) listFolder(dir entry) {
	entries := s.children(dir)
	switch {
	case s.flags["-t"]:
		slices.SortStableFunc(entries, func(a, b entry) int { return b.ModTime.Compare(a.ModTime) })
	case s.flags["-S"]:
		slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(b.Size, a.Size) })
	}
	if s.flags["-r"] {
		slices.Reverse(entries)
	}
	if len(entries) > 0 && !s.flags["-R"] && !s.flags["-C"] {
		s.printLine("Found %d items", len(entries))
	}
	s.listEntries(entries, s.flags["-R"])
}

func (s *shell) listEntries(entries []entry, recurse bool) {
	ownerWidth, groupWidth, sizeWidth := 0, 0, 10
	for _, e := range entries {
		owner, group := s.account(e)
		ownerWidth, groupWidth, sizeWidth = max(ownerWidth, len(owner)), max(groupWidth, len(group)), max(sizeWidth, len(s.size(e.Size)))
	}
	for _, e := range entries {
		kind, replication := "-", strconv.Itoa(e.Replication)
		if e.IsDir {
			kind, replication = "d", "-"
		}
		owner, group := s.account(e)
		if s.flags["-C"] {
			s.printLine("%s", e.shown)
		} else {
			s.printLine("%s%s %3s %-*s %-*s %*s %s %s", kind, rights(e.Mode), replication, ownerWidth, owner, groupWidth, group,
				sizeWidth, s.size(e.Size), modTime(e).Local().Format("2006-01-02 15:04"), e.shown)
		}
		if recurse && e.IsDir && !s.fail(s.ctx.Err()) {
			s.listFolder(e)
		}
	}
}

// account never gives an empty name, since scripts count a listing's columns.
func (s *shell) account(e entry) (owner, group string) {
	ids := [2]string{e.Owner, e.Group}
	if !e.Path.IsLocal() && e.Owner != "" {
		return e.Owner, e.Group
	}
	names, ok := s.accounts[ids]
	if !ok {
		names = [2]string{cmp.Or(e.Owner, s.client.UserName()), cmp.Or(e.Group, s.client.UserName())}
		if u, err := user.LookupId(e.Owner); err == nil {
			names[0] = u.Username
		}
		if g, err := user.LookupGroupId(e.Group); err == nil {
			names[1] = g.Name
		}
		s.accounts[ids] = names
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
	add := func(row [3]string) {
		rows, widths = append(rows, row), [2]int{max(widths[0], len(row[0])), max(widths[1], len(row[1]))}
	}
	if s.flags["-v"] {
		add([3]string{"SIZE", "DISK_SPACE_CONSUMED_WITH_ALL_REPLICAS", "FULL_PATH_NAME"})
	}
	for _, e := range s.match(orHome(args), s.defaultFS) {
		entries := []entry{e}
		if e.IsDir && !s.flags["-s"] {
			entries = s.children(e)
		}
		for _, e := range entries {
			t := s.total(e)
			add([3]string{s.size(t.bytes), s.size(t.replicatedBytes), e.shown})
		}
	}
	for _, row := range rows {
		s.printLine("%-*s  %-*s  %s", widths[0], row[0], widths[1], row[1], row[2])
	}
}

func (s *shell) count(args []string) {
	const columns = "%12s %12s %18s %s"
	if s.flags["-v"] {
		s.printLine(columns, "DIR_COUNT", "FILE_COUNT", "CONTENT_SIZE", "PATHNAME")
	}
	for _, e := range s.match(args, s.defaultFS) {
		t := s.total(e)
		s.printLine(columns, s.size(t.folders), s.size(t.files), s.size(t.bytes), e.shown)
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
