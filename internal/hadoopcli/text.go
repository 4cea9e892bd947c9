package hadoopcli

import (
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
)

// copyDecoded copies a file's content, uncompressed.
func copyDecoded(w io.Writer, r io.Reader, name string) (err error) {
	if strings.HasSuffix(name, ".gz") {
		if r, err = gzip.NewReader(r); err != nil {
			return err
		}
	}
	_, err = io.Copy(w, r)
	return err
}
