// Package content makes the bytes that the workload's tasks print and leave. They follow from a name alone, so a
// history needs only the size and the digest of what a reader got. Saved histories depend on it, so it must not change.
package content

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"strconv"

	"example.com/jobtracker/api"
)

// LineBytes counts the line break. No two lines are alike, so bytes that are repeated, left out or swapped show.
const LineBytes = 2 * sha256.Size

// Source names an endless text.
type Source string

// Log is what an attempt prints to a stream.
func Log(attempt string, stream api.LogStream) Source { return Source(attempt + " " + stream.String()) }

// File is what an attempt leaves in a file.
func File(attempt, path string) Source { return Source(attempt + "/" + path) }

// Input is what is piped through a job.
func Input(job string) Source { return Source(job) }

// ReadAt implements io.ReaderAt, and never fails.
func (s Source) ReadAt(data []byte, offset int64) (int, error) {
	var line [LineBytes]byte
	seed := []byte(s + " ")
	for done := 0; done < len(data); {
		position := offset + int64(done)
		seed = strconv.AppendInt(seed[:len(s)+1], position/LineBytes, 10)
		sum := sha256.Sum256(seed)
		hex.Encode(line[:], sum[:])
		line[LineBytes-1] = '\n'
		done += copy(data[done:], line[position%LineBytes:])
	}
	return len(data), nil
}

// Line returns one, counted from 0, without its line break.
func (s Source) Line(number uint32) string {
	line := make([]byte, LineBytes-1)
	_, _ = s.ReadAt(line, int64(number)*LineBytes)
	return string(line)
}

// Part reads some of it.
func (s Source) Part(offset, size int64) io.Reader { return io.NewSectionReader(s, offset, size) }
