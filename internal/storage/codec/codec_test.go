package codec

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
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

func TestRandomisedBzip2(t *testing.T) {
	packed, err := os.ReadFile("../../../testdata/streaming-corners/input-bz2/in/a.bz2")
	if err != nil || !isRandomised(packed) {
		t.Fatalf("no randomised block (%v)", err)
	}
	unpack := func(packed []byte) (string, error) {
		r, err := Bzip2.NewReader(bytes.NewReader(packed))
		if err != nil {
			return "", err
		}
		hash := sha256.New()
		_, err = io.Copy(hash, r)
		return hex.EncodeToString(hash.Sum(nil)), err
	}
	const want = "e18ba2e427bdcc6e186f46e60929bb577f887b317ca8e8eb707416cac8943fc1" // from bzip2 -d
	if got, err := unpack(packed); got != want || err != nil {
		t.Fatalf("got %s, %v", got, err)
	}
	for at := checksumAt; at < len(packed); at += 1 + at/8 {
		damaged := bytes.Clone(packed)
		damaged[at] ^= 1 << (at % 8)
		if got, err := unpack(damaged); err == nil && got != want {
			t.Errorf("damage at byte %d goes unnoticed", at)
		}
	}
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
