package client

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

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

// submitting makes a call that submits jobs. For an older server it leaves out what was added unasked, as a
// newer one would at that version, and names anything else that the server does not know.
func submitting[Res any](requests []*api.SubmitJobRequest, send func([]*api.SubmitJobRequest) (Res, error)) (Res, error) {
	response, err := send(requests)
	if unknownField(err) == "submitter" {
		plain := make([]*api.SubmitJobRequest, len(requests))
		for i, request := range requests {
			if plain[i] = proto.CloneOf(request); request.GetSpec() != nil {
				plain[i].Spec.Submitter = nil
			}
		}
		response, err = send(plain)
	}
	if name := unknownField(err); name != "" {
		err = needsUpgrade(string(name))
	}
	return response, err
}

// logExpired knows an older server's words for a log that is lost, since it does not set that field.
func logExpired(notice string) bool {
	return strings.Contains(notice, "does not have the log any more")
}

func needsUpgrade(feature string) error {
	return &Error{Reason: api.Error_VERSION_MISMATCH, answered: true,
		Message: fmt.Sprintf("%s needs cluster version 2, and the cluster is at 1; upgrade every member, then run `jobtracker cluster upgrade --finalize`", feature)}
}
