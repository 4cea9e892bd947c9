package input

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/codec"
)

// Tables holds a job's splits as entries of one width, so that a map can read its own and no other.
// An entry is a checksum, some numbers and some text, padded with zeros.
type Tables struct {
	Width   int
	Current []byte
	// Version1 is for the nodes of cluster version 1, which run beside newer ones during an upgrade.
	Version1 []byte
}

const checksumBytes = 4

type version1Numbers struct{ Start, Length int64 }

type currentNumbers struct {
	Start, Length, Size int64
	Version             uint64
	SkipsFirstLine      bool
}

var errDamagedTable = errors.New("the job's list of splits is damaged")

// Encode writes splits.
func Encode(splits []Split) Tables {
	var t Tables
	for _, split := range splits {
		t.Width = max(t.Width, checksumBytes+len(split.entry()), checksumBytes+len(split.version1Entry()))
	}
	t.Current, t.Version1 = make([]byte, len(splits)*t.Width), make([]byte, len(splits)*t.Width)
	for i, split := range splits {
		putEntry(t.Current[i*t.Width:][:t.Width], split.entry())
		putEntry(t.Version1[i*t.Width:][:t.Width], split.version1Entry())
	}
	return t
}

func putEntry(entry, body []byte) {
	copy(entry[checksumBytes:], body)
	binary.BigEndian.PutUint32(entry, crc32.ChecksumIEEE(entry[checksumBytes:]))
}

func entryBody(numbers any, text string) []byte {
	body, _ := binary.Append(nil, binary.BigEndian, numbers) // it fails only for a type of no fixed size
	return append(body, text...)
}

func (s Split) entry() []byte {
	text := s.Path.String()
	if s.Codec != nil {
		text += "\x00" + s.Codec.Name
	}
	return entryBody(currentNumbers{s.Start, s.Length, s.Size, s.Version, s.SkipsFirstLine}, text)
}

// version1Entry gives a path that makes an older node fail, in place of one that it would misread.
func (s Split) version1Entry() []byte {
	text := s.Path.String()
	if s.Codec != codec.ForFile(s.Path.Name) || s.SkipsFirstLine {
		text = "upgrade-this-node-to-read:" + s.Path.Name
	}
	return entryBody(version1Numbers{s.Start, s.Length}, text)
}

func readEntry(entry []byte, numbers any) (path storage.Path, codecName string, err error) {
	if len(entry) < checksumBytes+binary.Size(numbers) || binary.BigEndian.Uint32(entry) != crc32.ChecksumIEEE(entry[checksumBytes:]) {
		return path, "", errDamagedTable
	}
	size, _ := binary.Decode(entry[checksumBytes:], binary.BigEndian, numbers) // there are enough bytes
	url, name, _ := bytes.Cut(bytes.TrimRight(entry[checksumBytes+size:], "\x00"), []byte{0})
	path, err = storage.Parse(string(url))
	return path, string(name), err
}

// Decode reads an entry of Tables.Current.
func Decode(entry []byte) (Split, error) {
	var n currentNumbers
	path, codecName, err := readEntry(entry, &n)
	packing := codec.Named(codecName)
	if err == nil && packing == nil && codecName != "" {
		err = fmt.Errorf("the input %s is compressed with %s; upgrade this node to read it", path, codecName)
	}
	return Split{File{path, n.Size, n.Version, packing}, n.Start, n.Length, n.SkipsFirstLine}, err
}

// DecodeVersion1 reads an entry that a node of cluster version 1 planned, and finds out what that left open.
func DecodeVersion1(ctx context.Context, store *storage.Client, in conf.Input, entry []byte) (Split, error) {
	var n version1Numbers
	path, _, err := readEntry(entry, &n)
	if err != nil {
		return Split{}, err
	}
	info, err := store.Stat(ctx, path)
	if err != nil {
		return Split{}, err
	}
	file, err := identify(ctx, store, in, info)
	switch {
	case err != nil:
	case file.Size < n.Start+n.Length:
		err = fmt.Errorf("the input %s: %w", path, storage.ErrChanged)
	case file.Codec != codec.ForFile(path.Name):
		err = fmt.Errorf("the input %s: %w", path, codec.UnreadableError("an older node planned it by its name, which hides how it is packed; upgrade the nodes"))
	}
	return Split{File: file, Start: n.Start, Length: n.Length}, err
}
