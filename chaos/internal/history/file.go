package history

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/textfile"
)

// maxBytes bounds a history once unpacked. The longest run takes a small part of it.
const maxBytes = 2 << 30

// Save writes the history as gzipped JSON.
func (h *History) Save(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	packed := gzip.NewWriter(file)
	return errors.Join(json.NewEncoder(packed).Encode(h), packed.Close(), file.Close())
}

// Load reads a saved history, gzipped or not.
func Load(path string) (*History, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var source io.Reader = file
	if unpacked, err := gzip.NewReader(file); err == nil {
		source = unpacked
	} else if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	// An editor may have put a byte order mark in front.
	source = textfile.Decode(source)
	var h History
	err = json.NewDecoder(io.LimitReader(source, maxBytes)).Decode(&h)
	switch {
	case h.Format > Format:
		return nil, fmt.Errorf("%s has format %d, and this jobtracker reads up to %d; use the version that wrote it", path, h.Format, Format)
	case err == nil && h.Format < 1:
		err = errors.New("it names no format")
	case err == nil:
		err = h.check()
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a whole history of a chaos run: %w", path, err)
	}
	return &h, nil
}

// check refuses what the judge could not read, as a file edited by hand may hold.
func (h *History) check() error {
	for i, op := range h.Ops {
		answered := op.Outcome == OK
		switch {
		case op.Return < op.Call:
			return fmt.Errorf("call %d returns before it begins", i)
		case op.Kind == Update && op.Change == nil,
			op.Kind == ApplyQueues && op.Queues == nil,
			answered && (op.Kind == Read || op.Kind == Kill) && op.Seen == nil,
			answered && op.Kind == ReadQueues && op.Queues == nil,
			answered && op.Kind == ReadStatus && op.Status == nil:
			return fmt.Errorf("call %d (%.20s) lacks its details", i, op.Kind)
		}
	}
	return h.checkWork()
}

// maxWorkBytes is far past anything that a task of the workload writes. The judge makes all those bytes again.
const maxWorkBytes = 1 << 30

func (h *History) checkWork() error {
	logs := h.Reads.Logs
	if h.Loss != nil {
		logs = slices.Concat(logs, h.Loss.Reads.Logs)
	}
	var sizes []int64
	for _, read := range logs {
		if read.Stream != api.LogStream_STDOUT && read.Stream != api.LogStream_STDERR {
			return fmt.Errorf("a reading of a log has stream %d", read.Stream)
		}
		sizes = append(sizes, read.Offset, read.Got.Size)
	}
	for _, pipe := range h.Pipes {
		sizes = append(sizes, pipe.Got.Size)
	}
	for _, plan := range h.Plans {
		for _, file := range plan.Files {
			sizes = append(sizes, file.Size)
		}
	}
	for _, size := range sizes {
		if size < 0 || size > maxWorkBytes {
			return fmt.Errorf("a log, a file or a pipe has a size or an offset of %d bytes", size)
		}
	}
	return nil
}
