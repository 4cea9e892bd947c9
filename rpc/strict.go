package rpc

import (
	"errors"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"example.com/jobtracker/api"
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

// refuseUnknownFields is the same for a binary request, whose unknown fields have only numbers.
func refuseUnknownFields(m protoreflect.Message) (err error) {
	if unknown := m.GetUnknown(); len(unknown) > 0 {
		number, _, _ := protowire.ConsumeTag(unknown)
		return fail(api.Error_INVALID, "unknown field %d in %s; the client is newer than this server", number, m.Descriptor().FullName())
	}
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil || field.IsMap(): // No map has messages for values.
		case field.IsList():
			for i := 0; i < value.List().Len() && err == nil; i++ {
				err = refuseUnknownFields(value.List().Get(i).Message())
			}
		default:
			err = refuseUnknownFields(value.Message())
		}
		return err == nil
	})
	return err
}
