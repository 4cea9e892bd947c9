package segment

import (
	"bufio"
	"errors"
	"fmt"
	"io"
)

// Index is a segment's entries, in the order of their keys.
type Index interface {
	Len() int
	At(i int) (Entry, error)
}

// Seek returns the place of the first entry whose key is not below the given one.
func Seek(index Index, key Key) (int, error) {
	low, high := 0, index.Len()
	for low < high {
		middle := (low + high) / 2
		entry, err := index.At(middle)
		if err != nil {
			return 0, err
		}
		if Compare(entry.Key, key) < 0 {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, nil
}

// Scanner reads a segment's pieces in the order in which they were written. Its zero value is at the start.
type Scanner struct {
	// Offset is how far the segment has been found sound.
	Offset int64
	// Ended says that no piece follows.
	Ended bool
}

// ErrTooNew means that a segment has a format that this build does not read.
var ErrTooNew = errors.New("a newer jobtracker wrote it")

// Scan reads one copy of the segment, which begins at Offset, and passes on each piece. It stops without an error where
// the copy ends or is damaged, so that another copy can take over from there.
func (s *Scanner) Scan(copy io.Reader, each func(Piece) error) error {
	in := bufio.NewReaderSize(copy, 64<<10)
	if s.Offset == 0 {
		found, err := readFull(in, nil, len(header))
		if err != nil || found == nil || string(found[:len(header)-1]) != header[:len(header)-1] {
			return err
		}
		if string(found) != header {
			return fmt.Errorf("the segment has format %d: %w", found[len(header)-1], ErrTooNew)
		}
		s.Offset = int64(len(header))
	}
	for !s.Ended {
		frame, err := readFull(in, nil, headBytes)
		if frame == nil {
			return err
		}
		entry := parseHead(frame)
		if entry.dataBytes < 0 || entry.dataBytes > MaxDataBytes {
			return nil
		}
		if frame, err = readFull(in, frame, int(entry.FrameBytes())); frame == nil {
			return err
		}
		if !hasChecksum(frame) {
			return nil
		}
		s.Offset, s.Ended = s.Offset+entry.FrameBytes(), entry == Entry{}
		if !s.Ended {
			if err := each(Piece{Key: entry.Key, Length: entry.Length, Data: frame[headBytes:][:entry.dataBytes]}); err != nil {
				return err
			}
		}
	}
	return nil
}

// readFull extends data to a size. It returns neither data nor an error if the copy ends first.
func readFull(in *bufio.Reader, data []byte, size int) ([]byte, error) {
	extended := make([]byte, size)
	for have := copy(extended, data); have < size; {
		n, err := in.Read(extended[have:])
		have += n
		// Not io.ReadFull, which could not tell the end of a copy from a connection that breaks off.
		if errors.Is(err, io.EOF) && have < size {
			return nil, nil
		} else if err != nil && have < size {
			return nil, err
		}
	}
	return extended, nil
}
