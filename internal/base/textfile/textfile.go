// Package textfile turns the text files that users save into UTF-8 with LF line ends. A file may be
// UTF-8, with or without a byte order mark, or UTF-16 with one, and its lines may end in CR LF or CR.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxBytes = 4 << 20

var errDamaged = errors.New("it holds bytes that are no character, or ends in the middle of one; save it again as UTF-8")

// Decode is the one place where bytes become text. It leaves line ends alone, and passes bytes with no mark as they are.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, exact{unicode.BOMOverride(transform.Nop)})
}

// String is Decode for a value that may have been copied out of a file with its mark. What is damaged is left as it is.
func String(value string) string {
	if text, _, err := transform.String(exact{unicode.BOMOverride(transform.Nop)}, value); err == nil {
		return text
	}
	return value
}

// exact fails where a decoder would put U+FFFD in the place of what it cannot read.
type exact struct{ transform.Transformer }

func (e exact) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	nDst, nSrc, err = e.Transformer.Transform(dst, src, atEOF)
	if text := dst[:nDst]; bytes.Contains(text, []byte("\ufffd")) && !bytes.HasSuffix(src[:nSrc], text) {
		return 0, 0, errDamaged
	}
	return nDst, nSrc, err
}

// Read reads up to 4 MiB, and calls it name in errors.
func Read(name string, r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(Decode(r), maxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", name, err)
	}
	if len(text) > maxBytes {
		return nil, fmt.Errorf("%s is over the limit of 4 MiB", name)
	}
	return bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n")), nil
}

// ReadFile reads one file. If it is missing, the error matches fs.ErrNotExist.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", path, errors.Unwrap(err))
	}
	defer file.Close()
	return Read(path, file)
}
