package codec

import (
	"archive/tar"
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"slices"
	"strings"
)

const (
	// headBytes is enough to know most formats.
	headBytes = 4 << 10
	// MaxPeekBytes is the most that Detect asks for: a whole chunk in Hadoop's framing, or Avro's header.
	MaxPeekBytes = 512 << 10
)

// UnreadableError says why a file is neither text nor in a codec. It quotes nothing of the file.
type UnreadableError string

func (e UnreadableError) Error() string { return string(e) }

// Peek returns a file's first n bytes, or all that it has, as bufio.Reader's does.
type Peek func(n int) ([]byte, error)

// format is a kind of packed file. It is known by any of its magic numbers or, if it is not text, by a suffix.
type format struct {
	codec    *Codec
	name     string // of one that has no codec
	magic    []string
	confirm  func(head []byte) bool // for a magic number that text could begin with
	suffixes []string
}

// anyStart is for a format that only its header's structure gives away.
var anyStart = []string{""}

var formats = []format{
	{codec: gzipCodec, magic: []string{"\x1f\x8b\x08"}},
	{codec: Bzip2, magic: []string{"BZh"}, confirm: isBzip2},
	{codec: zstdCodec, magic: []string{"\x28\xb5\x2f\xfd", "\x50\x2a\x4d\x18"}}, // pzstd begins with the second
	{codec: xzCodec, magic: []string{"\xfd7zXZ\x00"}, suffixes: []string{".xz"}},
	{codec: framedLz4, magic: []string{"\x04\x22\x4d\x18", "\x02\x21\x4c\x18"}},
	{codec: framedSnappy, magic: []string{"\xff\x06\x00\x00sNaPpY"}, suffixes: []string{".sz"}},

	{name: "a zip archive", magic: []string{"PK\x03\x04", "PK\x05\x06", "PK\x07\x08"}, suffixes: []string{".zip"}},
	{name: "a tar archive", magic: anyStart, confirm: IsTar, suffixes: []string{".tar"}},
	{name: "a 7z archive", magic: []string{"7z\xbc\xaf\x27\x1c"}},
	{name: "a RAR archive", magic: []string{"Rar!\x1a\x07"}},
	{name: "a cpio archive", magic: []string{"070701", "070702", "070707", "\xc7\x71"}, confirm: isBinary},
	{name: "a cabinet archive", magic: []string{"MSCF\x00\x00\x00\x00"}},

	{name: "compressed with lzma", magic: anyStart, confirm: isLzma, suffixes: []string{".lzma"}},
	{name: "compressed with lzip", magic: []string{"LZIP\x01"}, confirm: isBinary},
	{name: "compressed with LZO", magic: []string{"\x89LZO\x00"}, suffixes: []string{".lzo", ".lzo_deflate"}},
	{name: "compressed with compress or pack", magic: []string{"\x1f\x9d", "\x1f\x1e\x00"}},
	{name: "compressed with snappy-java", magic: []string{"\x82SNAPPY\x00"}},
	{name: "compressed with lz4-java", magic: []string{"LZ4Block"}, confirm: isBinary},
	{name: "compressed with S2", magic: []string{"\xff\x06\x00\x00S2sTwO"}},
	{name: "compressed with Brotli", suffixes: []string{".br", ".brotli"}},
	{name: "encrypted", magic: []string{"Salted__", "age-encryption.org/"}, confirm: isBinary, suffixes: []string{".gpg", ".pgp"}},

	{name: "a SequenceFile", magic: []string{"SEQ\x04", "SEQ\x05", "SEQ\x06"}},
	{name: "an RCFile", magic: []string{"RCF\x01"}, confirm: isBinary},
	{name: "a Parquet file", magic: []string{"PAR1\x15"}, suffixes: []string{".parquet"}},
	{name: "an ORC file", magic: []string{"ORC"}, confirm: isORC, suffixes: []string{".orc"}},
	{name: "an Avro file", magic: []string{avroMagic}, confirm: func(head []byte) bool { return bytes.Contains(head, []byte("avro.")) }},
	{name: "an Arrow file", magic: []string{"ARROW1\x00\x00"}},
}

const avroMagic = "Obj\x01"

// Detect returns a file's codec, or nil if the file is not packed. Its first bytes count for more than its name.
// The error for a packed file that cannot be read is an UnreadableError.
func Detect(name string, peek Peek) (*Codec, error) {
	head, err := peek(headBytes)
	if len(head) == headBytes && (head[0] == 0 || bytes.HasPrefix(head, []byte(avroMagic))) {
		head, err = peek(MaxPeekBytes)
	}
	if err != nil && err != io.EOF && !errors.Is(err, bufio.ErrBufferFull) { //nolint:errorlint // A wrapped EOF is a fault.
		return nil, err
	}
	if i := slices.IndexFunc(formats, func(f format) bool { return f.begins(head) }); i >= 0 {
		return formats[i].codecOrError()
	}
	if codec := byTrial(head, ForFile(name)); codec != nil {
		return codec, nil
	}
	if i := slices.IndexFunc(formats, func(f format) bool { return f.names(name) }); i >= 0 && isBinary(head) {
		return formats[i].codecOrError()
	}
	return nil, nil
}

func (f format) begins(head []byte) bool {
	return slices.ContainsFunc(f.magic, func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }) &&
		(f.confirm == nil || f.confirm(head))
}

func (f format) names(file string) bool {
	return slices.ContainsFunc(f.suffixes, func(suffix string) bool { return hasSuffix(file, suffix) })
}

func (f format) codecOrError() (*Codec, error) {
	if f.codec == nil {
		return nil, UnreadableError("it is " + f.name + ", which is not read; turn it into text, plain or compressed with gzip, bzip2, xz, zstd, lz4 or snappy")
	}
	return f.codec, nil
}

// byTrial finds the codecs that have no magic number by unpacking the head. Failing that, it believes the suffix.
func byTrial(head []byte, bySuffix *Codec) *Codec {
	switch {
	case bySuffix == zlibCodec, bySuffix == hadoopSnappy, bySuffix == hadoopLz4, len(head) == 0:
	case head[0] == 0 && unpacksTo(hadoopSnappy, head, 1) == nil:
		return hadoopSnappy
	case head[0] == 0 && unpacksTo(hadoopLz4, head, 1) == nil:
		return hadoopLz4
	case head[0] == 0x78: // or the letter x
		err := unpacksTo(zlibCodec, head, 64<<10)
		if errors.Is(err, io.EOF) || (err == nil || errors.Is(err, io.ErrUnexpectedEOF)) && isBinary(head) {
			return zlibCodec
		}
	}
	return bySuffix
}

// unpacksTo returns nil if head gives that many bytes, and io.EOF if it ends cleanly before.
func unpacksTo(codec *Codec, head []byte, size int64) error {
	reader, err := codec.NewReader(bytes.NewReader(head))
	if err != nil {
		return err
	}
	defer reader.Close()
	_, err = io.CopyN(io.Discard, reader, size)
	return err
}

// isBinary looks for a control character that is neither white space, an escape nor a usual separator of fields.
func isBinary(head []byte) bool {
	const usual = "\x01\x02\x03\t\n\v\f\r\x1b\x1c\x1d\x1e\x1f"
	return slices.ContainsFunc(head, func(b byte) bool { return b < ' ' && strings.IndexByte(usual, b) < 0 })
}

func isBzip2(head []byte) bool {
	marker := string(head[min(4, len(head)):min(10, len(head))])
	return (marker == "1AY&SY" || marker == "\x17rE8P\x90") && isBinary(head)
}

// IsTar has the library check the first header, since the oldest kind has no magic number. Zeros are no header.
func IsTar(head []byte) bool {
	const headerBytes = 512
	if len(head) < headerBytes || len(bytes.Trim(head[:headerBytes], "\x00")) == 0 {
		return false
	}
	_, err := tar.NewReader(bytes.NewReader(head[:headerBytes])).Next()
	return !errors.Is(err, tar.ErrHeader) // any other error is about what would follow the header
}

// isLzma expects properties, a dictionary of 2 or 3 times a power of two, a size that is unknown or likely, and a zero.
func isLzma(head []byte) bool {
	if len(head) < 18 || head[0] >= 9*5*5 || head[13] != 0 {
		return false
	}
	dictionary, size := binary.LittleEndian.Uint32(head[1:]), int64(binary.LittleEndian.Uint64(head[5:]))
	// Binary records often look so too, and hardly ever with the usual properties.
	likelySize := size == -1 || head[0] == 0x5d && size >= 0 && size < 1<<40
	return dictionary >= 4096 && dictionary>>bits.TrailingZeros32(dictionary) <= 3 && likelySize
}

// isORC expects a protobuf tag after the magic number, or a compressed chunk's length in three bytes.
func isORC(head []byte) bool {
	return len(head) > 5 && (head[3] == 0x08 || head[3] == 0x0a || head[5] <= 0x08) && isBinary(head)
}
