// Package replay holds exchanges between Hadoop's real clients and our servers, and tests that play them again
// without Java. `make interop INTEROP_FLAGS='-run YARN -record'` records them afresh.
package replay

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

// Exchange is one call. Fields that our protos lack are kept as unknown ones.
type Exchange struct {
	Protocol, Method string
	Request          proto.Message
	// Reply is nil if the answer was an Exception, which is a class name.
	Reply     proto.Message
	Exception string

	requestFrame, replyFrame []byte
}

// irregular lists the methods whose messages are not named after them.
var irregular = map[string]string{
	"forceKillApplication": "KillApplication", "getQueueUserAcls": "GetQueueUserAclsInfo", "getResourceTypeInfo": "GetAllResourceTypeInfo",
}

// NewMessage returns an empty "Request" or "Response" of a method.
func NewMessage(method, side string) (proto.Message, error) {
	name, listed := irregular[method]
	if !listed && method != "" {
		name = strings.ToUpper(method[:1]) + method[1:]
	}
	kind, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName("hadoop.wire." + name + side))
	if err != nil {
		return nil, fmt.Errorf("the %s of %s: %w", side, method, err)
	}
	return kind.New().Interface(), nil
}

// Next reads a frame's next message, and returns the rest.
func Next(frame []byte, into proto.Message) ([]byte, error) {
	part, n := protowire.ConsumeBytes(frame)
	if n < 0 {
		return nil, errors.New("a frame ends within a message")
	}
	return frame[n:], proto.Unmarshal(part, into)
}

// Decode reads a call's two frames, less their lengths.
func Decode(requestFrame, replyFrame []byte) (e Exchange, err error) {
	var (
		named   yarnpb.RequestHeader
		outcome yarnpb.RpcResponseHeader
	)
	request, first := Next(requestFrame, &yarnpb.RpcRequestHeader{})
	request, second := Next(request, &named)
	reply, third := Next(replyFrame, &outcome)
	if err := errors.Join(first, second, third); err != nil {
		return e, err
	}
	e = Exchange{Protocol: named.GetDeclaringClassProtocolName(), Method: named.GetMethodName(), Exception: outcome.GetExceptionClassName(),
		requestFrame: requestFrame, replyFrame: replyFrame}
	if e.Request, err = body(request, e.Method, "Request"); err == nil && e.Exception == "" {
		e.Reply, err = body(reply, e.Method, "Response")
	}
	return e, err
}

func body(frame []byte, method, side string) (proto.Message, error) {
	message, err := NewMessage(method, side)
	if err == nil {
		_, err = Next(frame, message)
	}
	return message, err
}

// Line is an exchange as a recording has it: the method's name, for the reader, and the two frames in base64.
func (e Exchange) Line() string {
	return fmt.Sprintln(e.Method, base64.StdEncoding.EncodeToString(e.requestFrame), base64.StdEncoding.EncodeToString(e.replyFrame))
}

// ParseLine reads what Line wrote.
func ParseLine(line string) (Exchange, error) {
	words := strings.Fields(line)
	if len(words) != 3 {
		return Exchange{}, fmt.Errorf("%.40q is not a method and two frames", line)
	}
	request, first := base64.StdEncoding.DecodeString(words[1])
	reply, second := base64.StdEncoding.DecodeString(words[2])
	if err := errors.Join(first, second); err != nil {
		return Exchange{}, err
	}
	return Decode(request, reply)
}
