package hadoopcli

import (
	"fmt"
	"io"
	"time"

	"example.com/jobtracker/internal/base/terminal"
)

// meter shows a long copy's progress on a terminal, and nothing elsewhere.
type meter struct {
	out    io.Writer
	live   bool // out is a terminal
	file   entry
	copied int64
	next   time.Time
	shown  bool
}

func newMeter(stderr io.Writer, file entry) *meter {
	return &meter{out: stderr, live: terminal.IsTerminal(stderr), file: file, next: time.Now().Add(time.Second)}
}

func (m *meter) Write(b []byte) (int, error) {
	m.copied += int64(len(b))
	if m.live && time.Now().After(m.next) {
		fmt.Fprintf(m.out, "\r\x1b[K%d of %d MiB: %s", m.copied>>20, m.file.Size>>20, printable(m.file.Path.Base()))
		m.next, m.shown = time.Now().Add(time.Second/4), true
	}
	return len(b), nil
}

func (m *meter) clear() {
	if m.shown {
		fmt.Fprint(m.out, "\r\x1b[K")
	}
}
