package ipc

import (
	"bytes"
	"encoding/binary"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

const (
	magic   = "hrpc"
	version = 9

	authNone = 0
	authSASL = 0xDF

	callSASL    = -33
	callContext = -3
	callPing    = -4
	// callUnknown answers a frame whose header could not be read.
	callUnknown = -1
)

// frame is what is left to read of a frame: messages, each after its length.
type frame []byte

func readLength(r io.Reader, limit int) (int, error) {
	var length [4]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return 0, err
	}
	size := binary.BigEndian.Uint32(length[:])
	if uint64(size) > uint64(limit) {
		return 0, malformed("a frame of %d bytes is over the limit of %d", size, limit)
	}
	return int(size), nil
}

// readBody takes memory as bytes arrive, not as they are promised.
func readBody(r io.Reader, size int) (frame, error) {
	body := bytes.NewBuffer(make([]byte, 0, min(size, smallFrameBytes)+bytes.MinRead))
	_, err := io.CopyN(body, r, int64(size))
	return body.Bytes(), err
}

func readFrame(r io.Reader, limit int) (frame, error) {
	size, err := readLength(r, limit)
	if err != nil {
		return nil, err
	}
	return readBody(r, size)
}

func (f *frame) next() ([]byte, error) {
	part, n := protowire.ConsumeBytes(*f)
	if n < 0 {
		return nil, malformed("a frame ends within a message")
	}
	*f = (*f)[n:]
	return part, nil
}

func (f *frame) decode(into proto.Message) error {
	part, err := f.next()
	if err != nil {
		return err
	}
	if err := proto.Unmarshal(part, into); err != nil {
		return malformed("cannot read a frame's %s: %v", into.ProtoReflect().Descriptor().Name(), err)
	}
	return nil
}

// writeFrame sends messages, and then any that are already encoded, in one write.
func writeFrame(w io.Writer, messages []proto.Message, encoded ...[]byte) error {
	out := make([]byte, 4, 256)
	for _, m := range messages {
		part, err := proto.Marshal(m)
		if err != nil {
			return err
		}
		out = protowire.AppendBytes(out, part)
	}
	for _, part := range encoded {
		out = protowire.AppendBytes(out, part)
	}
	binary.BigEndian.PutUint32(out, uint32(len(out)-4))
	_, err := w.Write(out)
	return err
}
