// Package readahead reads a stream that may block for ever, such as a terminal, for a caller that must be able to give up.
package readahead

import (
	"context"
	"io"
	"slices"
)

const (
	pieceBytes = 64 << 10
	maxPieces  = 32
)

// Reader is for one goroutine.
type Reader struct {
	pieces chan []byte
	closed chan struct{}
	// err is set before pieces is closed.
	err error
}

// New starts to read, up to 2 MiB ahead. Close must follow.
func New(from io.Reader) *Reader {
	r := &Reader{pieces: make(chan []byte, maxPieces), closed: make(chan struct{})}
	go r.fill(from)
	return r
}

func (r *Reader) fill(from io.Reader) {
	defer close(r.pieces)
	buffer := make([]byte, pieceBytes)
	for r.err == nil {
		var n int
		n, r.err = from.Read(buffer)
		if n == 0 {
			continue
		}
		select {
		case r.pieces <- slices.Clone(buffer[:n]):
		case <-r.closed:
			return
		}
	}
}

// Next waits for some bytes, and gives as many as have come, up to a limit of 64 KiB or more. It gives either bytes or an error.
func (r *Reader) Next(ctx context.Context, limit int) ([]byte, error) {
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case first, more := <-r.pieces:
		if !more {
			return nil, r.err
		}
		pieces, size := [][]byte{first}, len(first)
		for len(r.pieces) > 0 && size+pieceBytes <= limit {
			piece := <-r.pieces
			pieces, size = append(pieces, piece), size+len(piece)
		}
		return slices.Concat(pieces...), nil
	}
}

// Close does not wait for a read that is under way, since nothing can interrupt one.
func (r *Reader) Close() { close(r.closed) }
