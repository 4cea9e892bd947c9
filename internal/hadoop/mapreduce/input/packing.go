package input

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/codec"
)

// parallelPeeks hides a network store's latency from a job of many files.
const parallelPeeks = 16

// File is an input file as it was when the job was planned.
type File struct {
	Path    storage.Path
	Size    int64
	Version uint64
	Codec   *codec.Codec // nil for plain text
}

// open fails, then or at a later read, unless the file is still as planned.
func (f File) open(ctx context.Context, store *storage.Client, offset, length int64) (io.ReadCloser, error) {
	return store.OpenListed(ctx, storage.Info{Path: f.Path, Size: f.Size, Version: f.Version}, offset, length)
}

func (f File) read(ctx context.Context, store *storage.Client, offset, length int64) ([]byte, error) {
	file, err := f.open(ctx, store, offset, length)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

func identifyAll(ctx context.Context, store *storage.Client, in conf.Input, infos []storage.Info) ([]File, error) {
	files := make([]File, len(infos))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelPeeks)
	for i := 0; i < len(infos) && groupCtx.Err() == nil; i++ {
		group.Go(func() (err error) {
			files[i], err = identify(groupCtx, store, in, infos[i])
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return files, context.Cause(ctx)
}

// identify reads a file's first bytes to find its codec.
func identify(ctx context.Context, store *storage.Client, in conf.Input, info storage.Info) (File, error) {
	file := File{Path: info.Path, Size: info.Size, Version: info.Version}
	var err error
	file.Codec, err = detect(in, info.Path.Name, func(n int) ([]byte, error) { return file.read(ctx, store, 0, int64(n)) })
	if err != nil {
		return File{}, fmt.Errorf("the input %s: %w", info.Path, err)
	}
	return file, nil
}

// detect is codec.Detect, and also refuses text that would be cut into lines in the middle of its characters.
func detect(in conf.Input, name string, peek codec.Peek) (*codec.Codec, error) {
	var head []byte
	packing, err := codec.Detect(name, func(n int) (_ []byte, err error) {
		head, err = peek(n)
		return head, err
	})
	wide := bytes.HasPrefix(head, []byte("\xff\xfe")) || bytes.HasPrefix(bytes.TrimPrefix(head, []byte{0, 0}), []byte("\xfe\xff"))
	if packing == nil && err == nil && wide && bytes.IndexByte(head, 0) >= 0 && in.Delimiter == "" {
		err = codec.UnreadableError("it is UTF-16 or UTF-32 text; convert it, as with iconv -f UTF-16 -t UTF-8")
	}
	return packing, err
}

// checkUnpacked refuses a compressed file that holds another packed one, as a tar.gz does.
func checkUnpacked(in conf.Input, peek codec.Peek) error {
	inner, err := detect(in, "", peek)
	if inner != nil {
		return codec.UnreadableError("it is compressed twice; unpack it once")
	}
	return err
}
