package unpack

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"

	"example.com/jobtracker/internal/storage/codec"
)

const blockBytes = 512

// GNU tar's kinds of entry that package tar has no name for.
const (
	typeLabel        = 'V' // from --label
	typeListedFolder = 'D' // from --listed-incremental
	typeContinued    = 'M' // from --multi-volume
)

var errCutTar = errors.New("it is cut short: the zeros that end a tar archive are missing")

func isZeros(block []byte) bool { return len(bytes.TrimLeft(block, "\x00")) == 0 }

// extractTars unpacks each archive in a stream, as `cat a.tar b.tar` makes one, and reads on to its end, where
// a compressor's checksum is. With such a checksum, a stream is whole even if it lacks tar's own ending.
func extractTars(in *bufio.Reader, out *folder, checksummed bool) error {
	for begun, skipped := false, int64(0); ; {
		switch block, err := in.Peek(blockBytes); {
		case err != nil && err != io.EOF:
			return err
		case codec.IsTar(block):
			source := &endWatcher{Reader: in}
			if err := extractTar(tar.NewReader(source), out); err != nil {
				return err
			}
			if source.ended && !checksummed {
				return errCutTar
			}
		case !begun && (err != nil || !isZeros(block)):
			return errNoArchive
		case err != nil:
			return nil
		default: // padding, which need not be zeros
			_, _ = in.Discard(blockBytes)
			skipped += blockBytes
			if skipped > out.limits.Bytes+maxPaddingBytes {
				return out.errTooLarge()
			}
			if err := out.ctx.Err(); err != nil {
				return err
			}
		}
		begun = true
	}
}

// maxPaddingBytes is what the end of an archive may take beyond the limit on its bytes.
const maxPaddingBytes = 1 << 20

// endWatcher notes the end of its source, which package tar takes for the end of an archive.
type endWatcher struct {
	io.Reader
	ended bool
}

func (w *endWatcher) Read(b []byte) (int, error) {
	n, err := w.Reader.Read(b)
	w.ended = n == 0 && err != nil
	return n, err
}

func extractTar(t *tar.Reader, out *folder) error {
	for {
		h, err := t.Next()
		if err == io.EOF {
			return nil
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		e := entry{name: h.Name, mode: h.FileInfo().Mode(), modTime: h.ModTime, content: t}
		switch h.Typeflag {
		case tar.TypeXGlobalHeader, typeLabel:
			if err := out.count(); err != nil {
				return err
			}
			continue
		case typeContinued:
			return errors.New("it is one volume of several")
		case typeListedFolder:
			e.mode |= fs.ModeDir
		case tar.TypeLink:
			e.hardLink, e.target = true, h.Linkname
		case tar.TypeSymlink:
			e.target = h.Linkname
		}
		if err := out.add(e); err != nil {
			return err
		}
	}
}
