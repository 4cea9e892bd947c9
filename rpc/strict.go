package rpc

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"example.com/jobtracker/internal/base/suggest"
)

// A call that changes something must be understood whole: a field that is silently dropped could be a limit.
// So must any in JSON, which people type: a filter that is dropped gives a wrong answer.

func strictJSON(data []byte, message proto.Message) error {
	err := protojson.Unmarshal(data, message)
	if err == nil {
		return nil
	}
	var value any
	if json.Unmarshal(data, &value) == nil {
		if unknown := refuseUnknownKeys(value, message.ProtoReflect().Descriptor()); unknown != nil {
			return unknown
		}
	}
	return err
}

// refuseUnknownKeys says where a key is and what was meant, which protojson does not.
func refuseUnknownKeys(value any, message protoreflect.MessageDescriptor) error {
	object, _ := value.(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(object)) {
		field := message.Fields().ByJSONName(key)
		if field == nil {
			field = message.Fields().ByTextName(key)
		}
		if field == nil {
			return unknownKey(key, message)
		}
		inner, values := field.Message(), []any{object[key]}
		if items, ok := object[key].([]any); ok {
			values = items
		} else if entries, _ := object[key].(map[string]any); field.IsMap() {
			inner, values = field.MapValue().Message(), slices.Collect(maps.Values(entries))
		}
		// Durations and times are text in JSON.
		if inner == nil || inner.ParentFile().Package() == "google.protobuf" {
			continue
		}
		for _, value := range values {
			if err := refuseUnknownKeys(value, inner); err != nil {
				return err
			}
		}
	}
	return nil
}

func unknownKey(key string, message protoreflect.MessageDescriptor) error {
	names := make([]string, message.Fields().Len())
	for i := range names {
		names[i] = message.Fields().Get(i).JSONName()
	}
	advice := "it has none"
	if nearest := suggest.Nearest(key, names); nearest != "" {
		advice = fmt.Sprintf("did you mean %q?", nearest)
	} else if len(names) > 0 {
		advice = "its fields are " + strings.Join(names, ", ")
	}
	return fmt.Errorf("unknown field %.60q in %s; %s", key, message.FullName(), advice)
}

// strictProto is for a binary request, whose unknown fields have only numbers.
func strictProto(data []byte, message proto.Message) error {
	if err := proto.Unmarshal(data, message); err != nil {
		return err
	}
	return refuseUnknownFields(data, message.ProtoReflect().Descriptor())
}

// refuseUnknownFields walks the bytes of a message, which costs far less than reflecting on it.
// They must have been decoded without an error, so that each tag and value is whole.
func refuseUnknownFields(data []byte, message protoreflect.MessageDescriptor) error {
	for fields := message.Fields(); len(data) > 0; {
		number, wireType, tagBytes := protowire.ConsumeTag(data)
		data = data[tagBytes:]
		valueBytes := protowire.ConsumeFieldValue(number, wireType, data)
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
