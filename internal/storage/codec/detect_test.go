package codec

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"
	"github.com/ulikunitz/xz/lzma"
)

type newWriter = func(io.Writer) (io.WriteCloser, error)

// writers has one for each format that is read, with small blocks where there is a choice.
func writers() map[string]newWriter {
	all := map[string]newWriter{
		"xz": func(w io.Writer) (io.WriteCloser, error) {
			return xz.WriterConfig{BlockSize: 100, DictCap: 4096}.NewWriter(w)
		},
		"lz4":    func(w io.Writer) (io.WriteCloser, error) { return lz4.NewWriter(w), nil },
		"snappy": func(w io.Writer) (io.WriteCloser, error) { return snappy.NewBufferedWriter(w), nil },
	}
	for _, codec := range All {
		all[codec.Name] = codec.NewWriter
	}
	all["gzip"] = func(w io.Writer) (io.WriteCloser, error) {
		packer := gzip.NewWriter(w)
		packer.Name = "numbers"
		return packer, nil
	}
	return all
}

func numbers(count int) (text []byte) {
	for n := range count {
		text = fmt.Appendln(text, n*7919)
	}
	return text
}

func detect(name string, data []byte) (*Codec, error) {
	return Detect(name, bufio.NewReaderSize(bytes.NewReader(data), MaxPeekBytes).Peek)
}

func TestCompressedFilesAreKnownWhateverTheirNames(t *testing.T) {
	for want, writer := range writers() {
		for _, text := range [][]byte{numbers(1), numbers(3000)} {
			member := pack(t, &Codec{NewWriter: writer}, text)
			for _, name := range []string{"in", "in.txt", "IN.GZ", "in.bz2", "in.xz", "in.zip", "in" + Named(want).Suffix} {
				codec, err := detect(name, slices.Concat(member, member))
				if codec != Named(want) || err != nil {
					t.Fatalf("%s in %s is taken for %v, %v", want, name, codec, err)
				}
			}
			if got, err := unpack(Named(want), slices.Concat(member, member)); !bytes.Equal(got, slices.Concat(text, text)) || err != nil {
				t.Errorf("two members of %s give %d bytes, %v", want, len(got), err)
			}
		}
	}
}

func TestACompressedFileThatIsCutOrHasMoreAfterItFails(t *testing.T) {
	for name, writer := range writers() {
		member := pack(t, &Codec{NewWriter: writer}, numbers(40))
		file := slices.Concat(member, member)
		for size := 1; size < len(file); size++ {
			// Snappy's framing has no end, and its header alone is a file with no data.
			whole := size == len(member) || name == "snappy" && size%len(member) == 10
			if _, err := unpack(Named(name), file[:size]); err == nil && !whole {
				t.Errorf("%s: %d bytes of two members of %d are accepted", name, size, len(member))
			}
		}
		for _, rest := range []string{"\n", "a line of text that was appended\n", "\x00\x00\x00\x00text"} {
			if _, err := unpack(Named(name), slices.Concat(member, []byte(rest))); err == nil {
				t.Errorf("%s followed by %q is accepted", name, rest)
			}
		}
	}
}

func TestZerosMayFollowTheLastMember(t *testing.T) {
	for _, name := range []string{"gzip", "zlib", "bzip2", "xz"} {
		file := append(pack(t, &Codec{NewWriter: writers()[name]}, numbers(40)), make([]byte, 10240)...)
		if got, err := unpack(Named(name), file); !bytes.Equal(got, numbers(40)) || err != nil {
			t.Errorf("%s: %d bytes, %v", name, len(got), err)
		}
	}
}

func TestOtherPackedFilesAreRefusedByName(t *testing.T) {
	var zipped, tarred bytes.Buffer
	zipper, tarrer := zip.NewWriter(&zipped), tar.NewWriter(&tarred)
	_, err := zipper.Create("a")
	if err := errors.Join(err, zipper.Close(), tarrer.WriteHeader(&tar.Header{Name: "a"}), tarrer.Close()); err != nil {
		t.Fatal(err)
	}
	old := pack(t, &Codec{NewWriter: func(w io.Writer) (io.WriteCloser, error) { return lzma.NewWriter(w) }}, numbers(9))
	for _, c := range []struct{ want, name, head string }{
		{"zip", "in", zipped.String()},
		{"tar", "in.gz", tarred.String()},
		{"lzma", "in", string(old)},
		{"lzma", "in", "\x04\x00\x00\x80\x00\xff\xff\xff\xff\xff\xff\xff\xff\x00\x18\x82\x82\x8f"},
		{"LZO", "in", "\x89LZO\x00\r\n\x1a\n\x10@"},
		{"LZO", "in.lzo_deflate", "\x00\x00\x00\x02\x00\x00\x00\x06\x13a\n\x11\x00\x00"},
		{"compress", "in", "\x1f\x9d\x901\x14\xc8P0"},
		{"Brotli", "in.BR", "\x0f\x01\x801\n2\n\x03\x00"},
		{"SequenceFile", "in", "SEQ\x06\x19org.apache.hadoop.io.Text"},
		{"Parquet", "part-0.snappy", "PAR1\x15\x04\x15\x30"},
		{"ORC", "in", "ORC\n\x06\x12\x04\x08\x03P\x00"},
		{"ORC", "in", "ORC\x11\x00\x00\n\x06\x12\x04"},
		{"Avro", "in", "Obj\x01\x04\x0cschema\x80\x50" + strings.Repeat(" ", 5120) + "\x16avro.schema"},
	} {
		if _, err := detect(c.name, []byte(c.head)); !errors.As(err, new(UnreadableError)) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s in %s: %v", c.want, c.name, err)
		}
	}
}

func TestTextThatBeginsLikeAPackedFileIsText(t *testing.T) {
	for _, start := range []string{
		"", "BZh91AY&SY", "PK", "SEQ", "SEQ\t6", "SEQ\x01", "PAR1", "ORC", "ORC\n", "ORC\x01a\x01", "ORCHID\x00", "Obj\x01", "RCF\x01", "LZIP\x01",
		"x^", "x^2 + y^2", "x\x01", "x\xda", "]", "070701", "Salted__", "ARROW1", "Rar!", "7z", strings.Repeat(" ", 257) + "ustar",
		"\x00\x00\x00\x03key\x00\x00\x00\x05value", "\x07\x00\x00\x00\x01k\x03\x00\x00\x00\x01", "\x00\x00\x00\x00\x00\x00\x00\x00",
	} {
		for _, rest := range [][]byte{nil, []byte("\n"), numbers(3000)} {
			if codec, err := detect("in", append([]byte(start), rest...)); codec != nil || err != nil {
				t.Errorf("%q and %d more bytes: %v, %v", start, len(rest), codec, err)
			}
		}
	}
	for _, name := range []string{"example.com.br", "unpacked.xz", "list.zip"} {
		if codec, err := detect(name, numbers(9)); codec != nil || err != nil {
			t.Errorf("text in %s: %v, %v", name, codec, err)
		}
	}
}
