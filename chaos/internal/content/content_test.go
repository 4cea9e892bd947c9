package content

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"testing"
	"testing/iotest"
)

func TestAPartIsTheSameHoweverItIsRead(t *testing.T) {
	var want []byte
	for line := range 12 {
		want = append(want, fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "job %d", line)))[:63]+"\n"...)
	}
	for _, offset := range []int64{0, 1, 63, 64, 600} {
		part := func() io.Reader { return Input("job").Part(offset, 130) }
		for _, from := range []io.Reader{part(), iotest.OneByteReader(part())} {
			if got, err := io.ReadAll(from); err != nil || !bytes.Equal(got, want[offset:][:130]) {
				t.Errorf("from byte %d: %q, %v", offset, got, err)
			}
		}
	}
}
