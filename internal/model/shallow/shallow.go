// Package shallow copies a message without the messages and lists that it holds, which may be large.
package shallow

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Copy returns a message whose fields may be replaced, but not changed in place.
func Copy[M proto.Message](original M) M {
	copied := original.ProtoReflect().New()
	original.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		copied.Set(field, value)
		return true
	})
	return copied.Interface().(M)
}
