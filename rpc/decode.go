package rpc

import (
	"compress/gzip"
	"errors"
	"io"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
)

// maxDecodeErrorBytes is needed because a decoder quotes what it refuses.
const maxDecodeErrorBytes = 1 << 10

// decoded takes a request to its handler even if it cannot be decoded, since Connect would answer
// a codec's error without a reason.
type decoded[Req any] struct {
	message Req
	err     error
}

type decoder = func([]byte, proto.Message) error

func (d *decoded[Req]) fill(data []byte, decode decoder) {
	if err := decode(data, any(&d.message).(proto.Message)); err != nil && len(data) == 0 {
		d.err = fail(api.Error_INVALID, "the body is empty; send a JSON object")
	} else if err != nil {
		d.err = fail(api.Error_INVALID, "the request cannot be decoded: %s", units.Cut(err.Error(), maxDecodeErrorBytes))
	}
}

// codec is for handlers whose request is a decoded.
type codec struct {
	name   string
	encode func([]byte, proto.Message) ([]byte, error)
	decode decoder
}

func (c codec) Name() string { return c.name }

func (c codec) Marshal(message any) ([]byte, error) { return c.MarshalAppend(nil, message) }

// MarshalAppend lets Connect reuse its buffers.
func (c codec) MarshalAppend(buffer []byte, message any) ([]byte, error) {
	return c.encode(buffer, message.(proto.Message))
}

func (c codec) Unmarshal(data []byte, request any) error {
	request.(interface{ fill([]byte, decoder) }).fill(data, c.decode)
	return nil
}

func codecs(m mode) connect.HandlerOption {
	binary := proto.Unmarshal
	if m == change {
		binary = strictProto
	}
	return connect.WithHandlerOptions(
		connect.WithCodec(codec{"proto", proto.MarshalOptions{}.MarshalAppend, binary}),
		connect.WithCodec(codec{"json", protojson.MarshalOptions{}.MarshalAppend, strictJSON}),
		connect.WithCodec(codec{"json; charset=utf-8", protojson.MarshalOptions{}.MarshalAppend, strictJSON}))
}

// limits bounds a message, and spares small replies the cost of gzip.
func limits(maxBytes int) connect.HandlerOption {
	return connect.WithHandlerOptions(connect.WithReadMaxBytes(maxBytes), connect.WithCompressMinBytes(256<<10),
		connect.WithCompression("gzip",
			func() connect.Decompressor { return &boundedGzip{limit: maxBytes} },
			func() connect.Compressor { return gzip.NewWriter(io.Discard) }))
}

// boundedGzip stops just past a limit. Connect would unpack all the rest, only to say how long it is.
type boundedGzip struct {
	gzip.Reader
	limit, unpacked int
}

func (z *boundedGzip) Reset(r io.Reader) error {
	z.unpacked = 0
	return z.Reader.Reset(r)
}

func (z *boundedGzip) Read(p []byte) (int, error) {
	if z.unpacked > z.limit {
		return 0, errors.New("the rest was not unpacked")
	}
	n, err := z.Reader.Read(p)
	z.unpacked += n
	return n, err
}
