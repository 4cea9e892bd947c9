//go:build linux

package main

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
)

// The first arguments with which this program is a task.
const (
	emitMode = "emit"
	sumMode  = "sum"
)

const pageBytes, blockBytes = 4 << 10, 1 << 20

func isTask(args []string) bool { return len(args) > 1 && (args[1] == emitMode || args[1] == sumMode) }

// runTask prints so many bytes, or the checksum of its input.
func runTask(args []string) error {
	if args[1] == sumMode {
		sum, err := checksum(os.Stdin)
		fmt.Println(sum)
		return err
	}
	size, err := strconv.ParseInt(args[len(args)-1], 10, 64)
	if err != nil {
		return err
	}
	return emit(os.Stdout, size)
}

// emit costs little of the processors that the cluster shares. It repeats one block of noise, and writes each page's
// offset into it, so that no two pages are alike.
func emit(to io.Writer, size int64) error {
	block := make([]byte, blockBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block) // It never fails.
	for offset := int64(0); offset < size; offset += blockBytes {
		for page := int64(0); page < blockBytes; page += pageBytes {
			binary.LittleEndian.PutUint64(block[page:], uint64(offset+page))
		}
		if _, err := to.Write(block[:min(blockBytes, size-offset)]); err != nil {
			return err
		}
	}
	return nil
}

// summer keeps the size and the checksum of what is written to it.
type summer struct {
	size int64
	crc  uint32
}

func (s *summer) Write(data []byte) (int, error) {
	s.size, s.crc = s.size+int64(len(data)), crc32.Update(s.crc, crc32.MakeTable(crc32.Castagnoli), data)
	return len(data), nil
}

func (s *summer) String() string { return fmt.Sprintf("%d bytes with CRC %08x", s.size, s.crc) }

func checksum(from io.Reader) (string, error) {
	var sum summer
	_, err := io.Copy(&sum, from)
	return sum.String(), err
}

// expectEmitted compares a checksum with that of what emit writes.
func expectEmitted(got string, size int64) error {
	var want summer
	_ = emit(&want, size) // A summer never fails.
	if got != want.String() {
		return fmt.Errorf("got %.100s, not %s", got, &want)
	}
	return nil
}
