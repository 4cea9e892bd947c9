package mapreduce

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"

	"example.com/jobtracker/internal/hadoop/mapreduce/lines"
)

const (
	maxStatusBytes = 512
	tailBytes      = 2048
	tailLines      = 20
)

// taskLog takes the stderr of an attempt's commands, and keeps its status and counters.
type taskLog struct {
	out    io.Writer
	prefix string

	mu       sync.Mutex
	status   string
	counters Counters // the commands'
	own      Counters
	tail     []byte
}

// count adds to one of the engine's own counters.
func (l *taskLog) count(group, name string, n int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.own.Add(group, name, n)
}

func (l *taskLog) warn(name string, n int64) {
	if n > 0 {
		l.count(groupWarnings, name, n)
	}
}

func (l *taskLog) lastStatus() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.status
}

// totals is called once, after the attempt's commands have ended.
func (l *taskLog) totals() Counters {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counters.Merge(l.own)
	return l.counters
}

// read handles one command's stderr. If muted, its reporter lines have no effect.
func (l *taskLog) read(stderr io.Reader, muted bool) error {
	reader := lines.NewReader(stderr, 0, nil)
	defer reader.Close()
	var text []byte
	for starts := true; ; {
		piece, last, err := reader.Piece()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		handled := false
		if report, ok := bytes.CutPrefix(piece, []byte(l.prefix)); ok && starts && last {
			handled, err = l.report(report, muted)
		} else if ok && starts && bytes.HasPrefix(report, []byte("counter:")) {
			err = errCounterName
		}
		if err != nil {
			return err
		}
		starts = last
		if !handled {
			text = append(text[:0], piece...)
			if last {
				text = append(text, '\n')
			}
			l.write(text)
		}
	}
}

func (l *taskLog) write(text []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail = append(l.tail, text[max(len(text)-tailBytes, 0):]...)
	if len(l.tail) > 4*tailBytes {
		l.tail = append(l.tail[:0], l.tail[len(l.tail)-tailBytes:]...)
	}
	if l.out != nil {
		_, _ = l.out.Write(text) // a full log is no reason to fail the task
	}
}

// report acts on what follows the reporter prefix. A malformed line is left for the log, where it can be seen.
func (l *taskLog) report(line []byte, muted bool) (handled bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if status, ok := bytes.CutPrefix(line, []byte("status:")); ok {
		if !muted {
			l.status = clip(trim(status), maxStatusBytes)
		}
		return true, nil
	}
	fields, ok := bytes.CutPrefix(line, []byte("counter:"))
	group, fields, _ := bytes.Cut(bytes.TrimRight(trim(fields), ","), []byte(","))
	name, amount, _ := bytes.Cut(fields, []byte(","))
	n, err := strconv.ParseInt(string(amount), 10, 64)
	switch {
	case !ok:
		return false, nil
	case err != nil:
		l.own.Add(groupWarnings, warnMalformedCounter, 1)
		return false, nil
	case muted:
		l.own.Add(groupWarnings, warnDroppedCounter, 1)
		return true, nil
	}
	return true, l.counters.addReported(counterName(group), counterName(name), n)
}

func trim(text []byte) []byte {
	return bytes.TrimFunc(text, func(c rune) bool { return c <= ' ' })
}

// clip returns valid UTF-8 of at most limit bytes.
func clip(text []byte, limit int) string {
	valid := strings.ToValidUTF8(string(text[:min(len(text), limit+4)]), "\uFFFD")
	if len(valid) > limit {
		valid = strings.ToValidUTF8(valid[:limit], "")
	}
	return valid
}

// withTail adds the end of the commands' stderr to err.
func (l *taskLog) withTail(err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	tail := bytes.Split(bytes.TrimRight(l.tail[max(len(l.tail)-tailBytes, 0):], "\n"), []byte("\n"))
	text := bytes.Join(tail[max(len(tail)-tailLines, 0):], []byte("\n  "))
	if len(text) == 0 {
		return err
	}
	return fmt.Errorf("%w\nThe end of its stderr:\n  %s", err, strings.ToValidUTF8(string(text), "?"))
}
