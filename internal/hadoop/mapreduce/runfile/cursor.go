package runfile

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"os"
	"syscall"
)

const readBufferBytes = 128 << 10

func (s Segment) bufferBytes() int {
	return max(s.LargestBlock, int(min(s.Length, readBufferBytes)))
}

// cursor steps through a segment. It opens the file anew for each read, which costs little beside the
// read and lets a merge of any width get by with one file handle.
type cursor struct {
	prefix     uint64 // the key's first bytes; the largest value once done
	done       bool
	key, value []byte
	count      int

	block    []byte  // what is left of the current block
	buffered []byte  // what follows it in buffer
	unread   Segment // what follows that in the file
	buffer   []byte
}

func (c *cursor) advance() error {
	if len(c.block) == 0 {
		if len(c.buffered) == 0 && c.unread.Length == 0 {
			c.done, c.prefix = true, math.MaxUint64
			return nil
		}
		if err := c.nextBlock(); err != nil {
			return fmt.Errorf("read %s: %w", c.unread.Path, err)
		}
	}
	block := c.block
	var keySize, valueSize uint64
	if len(block) >= 3 && block[0]|block[1]|block[2] < 0x80 {
		keySize, valueSize, c.count, block = uint64(block[0]), uint64(block[1]), int(block[2]), block[3:]
	} else {
		var numbers [3]uint64
		for i := range numbers {
			number, size := binary.Uvarint(block)
			if size <= 0 {
				return ErrDamaged
			}
			numbers[i], block = number, block[size:]
		}
		keySize, valueSize, c.count = numbers[0], numbers[1], int(numbers[2])
	}
	if keySize > uint64(len(block)) || valueSize > uint64(len(block))-keySize {
		return ErrDamaged
	}
	c.key, c.value, c.block = block[:keySize], block[keySize:keySize+valueSize], block[keySize+valueSize:]
	c.prefix = Prefix(c.key)
	return nil
}

// Prefix returns a key's first eight bytes, padded with zeros, as a number that sorts like them.
func Prefix(key []byte) uint64 {
	if cap(key) >= 8 {
		// One load and a mask, with no branch on the length to mispredict.
		return binary.BigEndian.Uint64(key[:8]) &^ (math.MaxUint64 >> (8 * uint(min(len(key), 8))))
	}
	var prefix uint64
	for i, b := range key {
		prefix |= uint64(b) << (56 - 8*i)
	}
	return prefix
}

func (c *cursor) nextBlock() error {
	if err := c.need(blockHeaderBytes); err != nil {
		return err
	}
	size := blockHeaderBytes + int(binary.BigEndian.Uint32(c.buffered))
	if err := c.need(size); err != nil {
		return err
	}
	sum := binary.BigEndian.Uint32(c.buffered[4:])
	c.block, c.buffered = c.buffered[blockHeaderBytes:size], c.buffered[size:]
	if crc32.Checksum(c.block, castagnoli) != sum {
		return ErrDamaged
	}
	return nil
}

// need makes sure that size bytes are buffered.
func (c *cursor) need(size int) error {
	if len(c.buffered) >= size {
		return nil
	}
	kept := copy(c.buffer, c.buffered)
	more := int(min(int64(len(c.buffer)-kept), c.unread.Length))
	if kept+more < size {
		return ErrDamaged
	}
	file, err := openPlain(c.unread.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.ReadAt(c.buffer[kept:kept+more], c.unread.Offset); err != nil {
		return err
	}
	c.buffered = c.buffer[:kept+more]
	c.unread.Offset += int64(more)
	c.unread.Length -= int64(more)
	return nil
}

// openPlain opens a regular file. A kept folder is the task's to write, and the node manager that serves
// it must not be led elsewhere by a link or held up by a named pipe.
func openPlain(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
}
