package fsm

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/statepb"
)

// The cluster version is replicated. Entries and snapshots are written at it, whatever the build
// that writes them, so an older build can take a newer one's place until an operator raises it.
//
// A field's number says which version it needs: 200 to 299 need version 2. CheckVersion therefore knows of a
// new field as soon as it exists. What only version 1 decides is in version1.go.

const (
	// firstVersion is where every log begins, so that all builds replay it alike.
	firstVersion = 1
	// FormatVersion is the newest cluster version that this build understands.
	FormatVersion    = 2
	fieldsPerVersion = 100
)

// tooNew is the error for data of a version that this build does not read.
type tooNew uint32

func (e tooNew) Error() string {
	return fmt.Sprintf("it has format version %d, and this jobtracker reads up to %d: the cluster's upgrade was finalized, so run the newer jobtracker here too", uint32(e), FormatVersion)
}

// Is tells it from damage.
func (tooNew) Is(target error) bool { return target == errors.ErrUnsupported }

// Version returns the cluster version.
func (v *View) Version() uint32 { return v.meta.ClusterVersion }

// Pack is PackEntry at the cluster's version.
func (v *View) Pack(clock, wallMicros int64, commands [][]byte) []byte {
	data := PackEntry(clock, wallMicros, commands)
	data[0] = byte(v.Version())
	return data
}

// Require refuses a feature, by name, until the cluster has a version.
func (v *View) Require(version uint32, feature string) *api.Error {
	if v.Version() >= version {
		return nil
	}
	return refuse(api.Error_VERSION_MISMATCH, sentence.NeedsVersion, feature, version, v.Version())
}

// CheckVersion refuses a command, or a part of one, that some server might not understand. Ask it before proposing.
func (v *View) CheckVersion(message proto.Message) (refusal *api.Error) {
	if v.Version() == FormatVersion {
		return nil
	}
	switch m := message.(type) {
	// An older server stores what nodes say whole, with the fields that it does not know, and no decision of version 1 reads those.
	case *statepb.NodeInfo, *statepb.AttemptEnd:
		return nil
	case *statepb.StagePlan:
		if len(m.Needs) > 0 {
			return v.Require(2, sentence.JobWithPrefix+strings.Join(m.Needs, " and "))
		}
	}
	message.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		refusal = v.checkFieldVersion(field, value)
		return refusal == nil
	})
	return refusal
}

func (v *View) checkFieldVersion(field protoreflect.FieldDescriptor, value protoreflect.Value) *api.Error {
	if version := uint32(field.Number() / fieldsPerVersion); version > v.Version() {
		return v.Require(version, string(field.Name()))
	}
	switch {
	case field.Message() == nil || field.IsMap(): // No map in a command holds messages.
	case field.IsList():
		for i := range value.List().Len() {
			if refusal := v.CheckVersion(value.List().Get(i).Message().Interface()); refusal != nil {
				return refusal
			}
		}
	default:
		return v.CheckVersion(value.Message().Interface())
	}
	return nil
}

func (t *txn) raiseVersion(version uint32) {
	leaving := t.atVersion1() && version > firstVersion
	t.meta.ClusterVersion = max(t.meta.ClusterVersion, version)
	if leaving {
		t.leaveVersion1()
	}
}
