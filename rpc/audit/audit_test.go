package audit

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestKeepsTheNewestWithinItsLimit(t *testing.T) {
	const limit, entries = 16 << 10, 1000
	dir := t.TempDir()
	for i := 0; i < entries; {
		log, err := Open(dir, limit, slog.Default())
		if err != nil {
			t.Fatal(err)
		}
		for range entries / 4 {
			log.Record(Entry{User: "line\nbreak", Action: "KillJobs", Subject: strconv.Itoa(i), Outcome: "ok"})
			i++
		}
		if err := log.Close(); err != nil {
			t.Fatal(err)
		}
	}
	files, _ := os.ReadDir(dir)
	var all string
	for _, file := range files { // newest first
		data, _ := os.ReadFile(dir + "/" + file.Name())
		all = string(data) + all
	}
	if len(all) > limit || len(all) < limit*3/4 {
		t.Errorf("%d bytes are kept, of %d", len(all), limit)
	}
	lines := slices.DeleteFunc(strings.Split(strings.TrimSpace(all), "\n"), func(line string) bool { return strings.Contains(line, actionDropped) })
	for i, line := range lines {
		var entry Entry
		if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.Subject != fmt.Sprint(entries-len(lines)+i) {
			t.Fatalf("line %d is %s: %v", i, line, err)
		}
	}
}

func TestAFloodPushesOutOnlyItsOwnEntries(t *testing.T) {
	const limit = 64 << 10
	for holder, flooder := range map[string]func(int) string{
		"etl":      func(int) string { return "etl" },
		"master *": func(i int) string { return fmt.Sprint("master attempt_", i) },
	} {
		dir := t.TempDir()
		log, err := Open(dir, limit, slog.Default())
		if err != nil {
			t.Fatal(err)
		}
		for i := range 5000 {
			if i%500 == 0 {
				log.Record(Entry{User: "admin", Action: "CreateToken", Outcome: "ok"})
			}
			log.Record(Entry{User: flooder(i), Action: "KillJobs", Subject: strings.Repeat("x", 100), Outcome: "denied"})
		}
		if err := log.Close(); err != nil {
			t.Fatal(err)
		}
		var all string
		paths, _ := filepath.Glob(dir + "/*")
		for _, path := range paths {
			data, _ := os.ReadFile(path)
			all += string(data)
		}
		if kept := strings.Count(all, "CreateToken"); kept != 10 || len(all) > limit || len(paths) != fileCount {
			t.Errorf("after a flood by %s, %d files of %d bytes keep %d of the admin's 10 entries", holder, len(paths), len(all), kept)
		}
		if !strings.Contains(all, fmt.Sprintf(`"user":%q,"action":%q`, holder, actionDropped)) {
			t.Errorf("nothing says that entries of %s were dropped", holder)
		}
	}
}

func TestASmallDiskGetsASmallLog(t *testing.T) {
	for disk, want := range map[int64]int64{0: 1 << 20, 256 << 20: 8 << 20, 1 << 40: 512 << 20} {
		if got := LimitFor(disk); got != want {
			t.Errorf("a disk of %d bytes gets %d, want %d", disk, got, want)
		}
	}
}
