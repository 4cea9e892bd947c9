package client

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"example.com/jobtracker/api"
)

// During an upgrade, a call may meet a server of cluster version 1. It refuses a field that it does not know
// with these words and no reason of its own, before anything changes.
const olderServer = `unknown field (\d+) in ([\w.]+); the client is newer than this server`

// unknownField returns the name of the field for which an older server refused a call, or "".
func unknownField(err error) protoreflect.Name {
	if !errors.Is(err, ErrInvalid) {
		return ""
	}
	match := regexp.MustCompile(olderServer).FindStringSubmatch(err.Error())
	if match == nil {
		return ""
	}
	number, _ := strconv.ParseInt(match[1], 10, 32)
	if message, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName(match[2])); err == nil {
		if field := message.Descriptor().Fields().ByNumber(protoreflect.FieldNumber(number)); field != nil {
			return field.Name()
		}
	}
	return ""
}

// withoutSubmitter leaves out what was added unasked, for an older server, as a newer one would at that cluster version.
func withoutSubmitter(request *api.SubmitJobRequest) *api.SubmitJobRequest {
	request = proto.CloneOf(request)
	if request.GetSpec() != nil {
		request.Spec.Submitter = nil
	}
	return request
}

// nameUnknownField replaces an older server's refusal of a field with advice, and returns any other error as it is.
func nameUnknownField(err error) error {
	if name := unknownField(err); name != "" {
		return needsUpgrade(string(name))
	}
	return err
}

func needsUpgrade(feature string) error {
	return &Error{Reason: api.Error_VERSION_MISMATCH, answered: true,
		Message: fmt.Sprintf("%s needs cluster version 2, and the cluster is at 1; upgrade every member, then run `jobtracker cluster upgrade --finalize`", feature)}
}
