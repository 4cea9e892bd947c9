package results

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"io/fs"
	"os"
	"syscall"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor"
)

// File is one result. It has its checksum once it has been read.
type File struct {
	*api.ResultFile
	source  string
	info    fs.FileInfo
	account *syscall.Credential
}

var errChanged = errors.New("it changed after the task had ended")

// Open reads a file of the kind FILE. A read fails unless the file is as it was found, and the last sets its checksum.
func (f File) Open() (content io.ReadCloser, err error) {
	err = executor.As(f.account, func() error {
		file, err := f.open()
		if err == nil {
			content = &reader{f, file, sha256.New(), f.SizeBytes}
		}
		return withoutPath(err)
	})
	return content, err
}

type reader struct {
	found  File
	file   *os.File
	digest hash.Hash
	left   int64
}

func (r *reader) Read(data []byte) (int, error) {
	if r.left == 0 {
		// Its size alone would not do: files in /proc have none.
		if n, _ := r.file.Read(make([]byte, 1)); n > 0 {
			return 0, errChanged
		}
		if info, err := r.file.Stat(); err != nil || !info.ModTime().Equal(r.found.info.ModTime()) {
			return 0, errChanged
		}
		r.found.Sha256 = hex.EncodeToString(r.digest.Sum(nil))
		return 0, io.EOF
	}
	n, err := r.file.Read(data[:min(int64(len(data)), r.left)])
	r.digest.Write(data[:n])
	r.left -= int64(n)
	if errors.Is(err, io.EOF) {
		err = errChanged
	}
	return n, withoutPath(err)
}

func (r *reader) Close() error { return r.file.Close() }
