package rpc

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A call that changes something must be understood whole: a field that is silently dropped could be a limit.

// strictJSON is Connect's JSON codec, but refuses unknown fields.
type strictJSON struct{ name string }

func (c strictJSON) Name() string { return c.name }

func (strictJSON) Marshal(message any) ([]byte, error) {
	return protojson.Marshal(message.(proto.Message))
}

func (strictJSON) Unmarshal(data []byte, message any) error {
	if len(data) == 0 {
		return errors.New("the body is empty; send a JSON object")
	}
	return protojson.Unmarshal(data, message.(proto.Message))
}

// strictProto is the same for a binary request, whose unknown fields have only numbers.
type strictProto struct{}

func (strictProto) Name() string { return "proto" }

func (strictProto) Marshal(message any) ([]byte, error) {
	return proto.Marshal(message.(proto.Message))
}

func (strictProto) Unmarshal(data []byte, message any) error {
	m := message.(proto.Message)
	if err := proto.Unmarshal(data, m); err != nil {
		return err
	}
	return refuseUnknownFields(data, m.ProtoReflect().Descriptor())
}

// refuseUnknownFields walks the bytes of a message that has been decoded, which costs far less than reflecting on it.
func refuseUnknownFields(data []byte, message protoreflect.MessageDescriptor) error {
	for fields := message.Fields(); len(data) > 0; {
		number, wireType, tagBytes := protowire.ConsumeTag(data)
		if tagBytes < 0 {
			return protowire.ParseError(tagBytes)
		}
		data = data[tagBytes:]
		valueBytes := protowire.ConsumeFieldValue(number, wireType, data)
		if valueBytes < 0 {
			return protowire.ParseError(valueBytes)
		}
		field := fields.ByNumber(number)
		// The decoder also passes over a known number with another type.
		if field == nil || wireType != wireTypeOf(field.Kind()) && (wireType != protowire.BytesType || !field.IsList()) {
			return fmt.Errorf("unknown field %d in %s; the client is newer than this server", number, message.FullName())
		}
		if inner := field.Message(); inner != nil {
			content, _ := protowire.ConsumeBytes(data)
			if err := refuseUnknownFields(content, inner); err != nil {
				return err
			}
		}
		data = data[valueBytes:]
	}
	return nil
}

func wireTypeOf(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.DoubleKind, protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind:
		return protowire.Fixed64Type
	case protoreflect.FloatKind, protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind:
		return protowire.Fixed32Type
	default:
		return protowire.VarintType
	}
}
