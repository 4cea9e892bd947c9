package codec

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"
)

func pack(t *testing.T, codec *Codec, data []byte) []byte {
	var packed bytes.Buffer
	w, err := codec.NewWriter(&packed)
	if err == nil {
		_, err = w.Write(data)
	}
	if err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	return packed.Bytes()
}

func unpack(codec *Codec, packed []byte) ([]byte, error) {
	if codec == Bzip2 {
		return io.ReadAll(NewBzip2Split(bytes.NewReader(packed), 0, int64(len(packed))))
	}
	r, err := codec.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

func TestEveryCodecReadsWhatItWrites(t *testing.T) {
	noise := make([]byte, 140<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	data := append(noise, bytes.Repeat([]byte("a line\n"), 30_000)...)
	for _, codec := range All {
		t.Run(codec.Class, func(t *testing.T) {
			packed, empty := pack(t, codec, data), pack(t, codec, nil)
			for name, c := range map[string]struct{ packed, want []byte }{
				"one member": {packed, data}, "no data": {empty, nil}, "no bytes": {nil, nil},
				"members": {bytes.Join([][]byte{packed, empty, pack(t, codec, []byte("end"))}, nil), fmt.Appendf(nil, "%send", data)},
			} {
				if got, err := unpack(codec, c.packed); err != nil || !bytes.Equal(got, c.want) {
					t.Errorf("%s: %d bytes of %d, %v", name, len(got), len(c.want), err)
				}
			}
			for name, bad := range map[string][]byte{"half": packed[:len(packed)/2], "all but a byte": packed[:len(packed)-1], "text": []byte("plain text, misnamed\n")} {
				if _, err := unpack(codec, bad); err == nil {
					t.Errorf("%s is accepted", name)
				}
			}
			if len(empty) == 0 || ForFile("dir/a"+codec.Suffix).Suffix != codec.Suffix {
				t.Error("an empty file is not valid, or the suffix is unknown")
			}
		})
	}
}

// Hadoop cuts a write that is larger than its buffer into several chunks of one block.
func TestBlockOfSeveralChunks(t *testing.T) {
	for name, file := range map[string]string{
		"a.snappy": "\x00\x00\x00\x05" + "\x00\x00\x00\x04\x02\x04ab" + "\x00\x00\x00\x05\x03\x08cde" + "\x00\x00\x00\x00",
		"a.lz4":    "\x00\x00\x00\x05" + "\x00\x00\x00\x03\x20ab" + "\x00\x00\x00\x04\x30cde",
	} {
		if got, err := unpack(ForFile(name), []byte(file)); err != nil || string(got) != "abcde" {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}
