package bundle

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"example.com/jobtracker/internal/base/textfile"
)

// An item travels in an environment variable, which Linux limits to 128 KiB.
const maxItemBytes = 64 << 10

// OpenItems reads a list with one item a line, in UTF-8 or in UTF-16 with a byte order mark, and gives
// it with LF line ends, no mark, no blank lines and no spaces at the end of a line.
func OpenItems(name string) (*Content, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, fmt.Errorf("cannot read the list of items: %w", err)
	}
	defer file.Close()
	content, err := SpoolItems(file)
	if err == nil && content.Items == 0 {
		err = errors.Join(errors.New("it is empty; write one item a line"), content.Close())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return content, nil
}

// SpoolItems is OpenItems for a list that is no file, and may have no items.
func SpoolItems(list io.Reader) (*Content, error) {
	content := &Content{}
	return spool(content, func(w io.Writer) (err error) {
		content.Items, err = CopyItems(w, list)
		return err
	})
}

// CopyItems writes a list as OpenItems gives it, and counts its items, of which there may be none.
func CopyItems(w io.Writer, r io.Reader) (items int64, err error) {
	lines := bufio.NewScanner(textfile.Decode(r))
	lines.Buffer(nil, maxItemBytes+len("\r\n"))
	lines.Split(splitLines)
	number, size := 0, 0
	for lines.Scan() {
		number++
		line := bytes.TrimRight(lines.Bytes(), " ")
		size += len(line) + 1
		switch {
		case size > MaxBytes:
			return 0, errors.New("a list of items may be at most 1 GiB")
		case bytes.IndexByte(line, 0) >= 0:
			return 0, fmt.Errorf("line %d holds a NUL byte; save the list as UTF-8 text", number)
		case !utf8.Valid(line):
			return 0, fmt.Errorf("line %d is not UTF-8 text; save the list as UTF-8", number)
		case bytes.ContainsRune(line, '\ufeff'):
			return 0, fmt.Errorf("line %d holds a byte order mark, as where files were joined; remove it", number)
		case len(bytes.TrimSpace(line)) == 0:
			continue
		}
		if _, err := fmt.Fprintf(w, "%s\n", line); err != nil {
			return 0, err
		}
		items++
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return 0, fmt.Errorf("line %d is over 64 KiB, the limit for an item", number+1)
	}
	return items, lines.Err()
}

// splitLines ends a line at LF, CR LF or CR.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	end := bytes.IndexAny(data, "\r\n")
	switch {
	case end < 0 && atEOF && len(data) > 0:
		return len(data), data, nil
	case end < 0, data[end] == '\r' && end == len(data)-1 && !atEOF:
		return 0, nil, nil
	case bytes.HasPrefix(data[end:], []byte("\r\n")):
		return end + 2, data[:end], nil
	}
	return end + 1, data[:end], nil
}
