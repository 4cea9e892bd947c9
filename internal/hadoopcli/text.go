package hadoopcli

import (
	"bufio"
	"errors"
	"io"

	"example.com/jobtracker/internal/mapreduce/codec"
)

// copyDecoded copies a file uncompressed. As in Hadoop, gzip is known by its first bytes and the
// other formats by the name.
func copyDecoded(w io.Writer, r io.Reader, name string) error {
	in := bufio.NewReader(r)
	head, err := in.Peek(4)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case len(head) == 4 && string(head[:3]) == "\x1f\x8b\x08":
		name = "unnamed.gz"
	case string(head) == "SEQ\x06", string(head) == "Obj\x01":
		return errors.New("sequence files and Avro files are not supported")
	}
	r = in
	if format := codec.ForFile(name); format != nil {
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
