package hadoopcli

import (
	"bufio"
	"io"

	"example.com/jobtracker/internal/storage/codec"
)

// copyDecoded copies a file uncompressed, or refuses one that is packed in a way that jobs cannot read either.
func copyDecoded(w io.Writer, r io.Reader, name string) error {
	in := bufio.NewReaderSize(r, codec.MaxPeekBytes)
	format, err := codec.Detect(name, in.Peek)
	if err != nil {
		return err
	}
	if r = in; format != nil {
		unpacked, err := format.NewReader(in)
		if err != nil {
			return err
		}
		defer unpacked.Close()
		r = unpacked
	}
	_, err = io.Copy(w, r)
	return err
}
