package joblog

import (
	"errors"
	"io"

	"github.com/cespare/xxhash/v2"
)

var errOutputDiffers = errors.New("the output differs from that of an earlier attempt")

// onceWriter passes on the stdout of a task that the cluster may start again. While an attempt repeats what
// earlier ones have written, nothing is passed on; if it departs from that, a write fails with errOutputDiffers.
type onceWriter struct {
	open func() io.WriteCloser
	to   io.WriteCloser
	// earlier is all that former attempts have passed on, and current is what this one has written.
	earlier, current fingerprint
}

// restart begins another attempt.
func (w *onceWriter) restart() {
	if !w.behind() {
		w.earlier = w.current
	}
	w.current = fingerprint{}
}

// behind reports whether the attempt has yet to write as much as has been passed on.
func (w *onceWriter) behind() bool { return w.current.size < w.earlier.size }

func (w *onceWriter) Write(data []byte) (int, error) {
	repeated := 0
	if w.behind() {
		repeated = int(min(int64(len(data)), w.earlier.size-w.current.size))
		w.current.add(data[:repeated])
		if !w.current.begins(&w.earlier) {
			return 0, errOutputDiffers
		}
	}
	if w.to == nil {
		w.to = w.open()
	}
	w.current.add(data[repeated:])
	n, err := w.to.Write(data[repeated:])
	return repeated + n, err
}

// Close ends the output. What is written after that is passed on from its start.
func (w *onceWriter) Close() error {
	to := w.to
	*w = (onceWriter{open: w.open})
	if to == nil {
		return nil
	}
	return to.Close()
}

// fingerprint stands for a stream of any length. Its marks show a difference before twice as much has gone by.
type fingerprint struct {
	size int64
	hash xxhash.Digest
	// marks has the hashes of the first 1, 2, 4, ... bytes.
	marks []uint64
}

func (f *fingerprint) add(data []byte) {
	if f.size == 0 {
		f.hash.Reset()
	}
	for len(data) > 0 {
		nextMark := int64(1) << len(f.marks)
		n := min(int64(len(data)), nextMark-f.size)
		_, _ = f.hash.Write(data[:n]) // It never fails.
		data, f.size = data[n:], f.size+n
		if f.size == nextMark {
			f.marks = append(f.marks, f.hash.Sum64())
		}
	}
}

// begins reports whether a stream that is no shorter begins with this one, as far as can be told yet.
func (f *fingerprint) begins(longer *fingerprint) bool {
	if f.size == longer.size {
		return f.hash.Sum64() == longer.hash.Sum64()
	}
	last := len(f.marks) - 1
	return last < 0 || f.marks[last] == longer.marks[last]
}
