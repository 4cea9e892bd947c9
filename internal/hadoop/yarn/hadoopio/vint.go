// Package hadoopio reads and writes Hadoop's formats that are not protocol buffers: its integers, token files and IDs.
package hadoopio

import (
	"errors"
	"math/bits"
)

var errShort = errors.New("the data ends too soon")

// AppendVLong appends Hadoop's VLong, of which a VInt is a small one.
func AppendVLong(b []byte, n int64) []byte {
	if -112 <= n && n <= 127 {
		return append(b, byte(n))
	}
	marker := -112
	if n < 0 {
		n, marker = ^n, -120
	}
	size := (bits.Len64(uint64(n)) + 7) / 8
	b = append(b, byte(marker-size))
	for i := size - 1; i >= 0; i-- {
		b = append(b, byte(n>>(8*i)))
	}
	return b
}

// AppendBytes appends data after its length, which is also the form of Hadoop's Text.
func AppendBytes(b, data []byte) []byte {
	return append(AppendVLong(b, int64(len(data))), data...)
}

// Reader takes values from the front of Rest. After a failure it gives zeros, and Err says why.
type Reader struct {
	Rest []byte
	Err  error
}

// Take returns the next n bytes, without copying them.
func (r *Reader) Take(n int64) []byte {
	if r.Err == nil && (n < 0 || n > int64(len(r.Rest))) {
		r.Err = errShort
	}
	if r.Err != nil {
		return nil
	}
	taken := r.Rest[:n:n]
	r.Rest = r.Rest[n:]
	return taken
}

// VLong reads what AppendVLong wrote.
func (r *Reader) VLong() int64 {
	first := r.Take(1)
	if first == nil {
		return 0
	}
	marker := int64(int8(first[0]))
	if marker >= -112 {
		return marker
	}
	size, sign := -112-marker, int64(0)
	if marker < -120 {
		size, sign = -120-marker, -1
	}
	var n int64
	for _, b := range r.Take(size) {
		n = n<<8 | int64(b)
	}
	return n ^ sign
}

// Bytes reads what AppendBytes wrote.
func (r *Reader) Bytes() []byte { return r.Take(r.VLong()) }
