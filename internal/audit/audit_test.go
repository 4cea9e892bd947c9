package audit

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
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
	lines := strings.Split(strings.TrimSpace(all), "\n")
	for i, line := range lines {
		var entry Entry
		if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.Subject != fmt.Sprint(entries-len(lines)+i) {
			t.Fatalf("line %d is %s: %v", i, line, err)
		}
	}
}
