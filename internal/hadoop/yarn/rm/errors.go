package rm

import (
	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/inprocess"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
)

const exceptions = "org.apache.hadoop.yarn.exceptions."

// The exceptions that clients tell apart.
const (
	ApplicationNotFound ipc.Class = exceptions + "ApplicationNotFoundException"
	AttemptNotFound     ipc.Class = exceptions + "ApplicationAttemptNotFoundException"
	containerNotFound   ipc.Class = exceptions + "ContainerNotFoundException"
	badResourceRequest  ipc.Class = exceptions + "InvalidResourceRequestException"
	badMasterRequest    ipc.Class = exceptions + "InvalidApplicationMasterRequestException"
)

// Exception gives an error of the API its Java class, and keeps its words.
func Exception(err error) error {
	if detail := inprocess.Detail(err); detail != nil {
		return exceptionFor(detail)
	}
	return err
}

func exceptionFor(detail *api.Error) error {
	class := ipc.YarnException
	switch detail.Reason {
	case api.Error_NOT_FOUND, api.Error_EXPIRED:
		class = ApplicationNotFound
	case api.Error_EXCEEDS_RESOURCES:
		class = badResourceRequest
	case api.Error_DENIED:
		class = ipc.AccessControl
	case api.Error_UNAUTHENTICATED:
		class = ipc.InvalidToken
	case api.Error_OVERLOADED:
		class = ipc.Retriable
	case api.Error_NO_QUORUM, api.Error_NOT_LEADER, api.Error_UNAVAILABLE, api.Error_OUTCOME_UNKNOWN:
		// The client goes to the next server with the same call ID, which makes the repeat safe.
		class = ipc.Standby
	}
	return ipc.Errorf(class, "%s", detail.Message)
}

// masterException has a master quit once its attempt is over.
func masterException(err error) error {
	switch detail := inprocess.Detail(err); detail.GetReason() {
	case api.Error_NOT_FOUND, api.Error_WRONG_STATE:
		return ipc.Errorf(AttemptNotFound, "%s", detail.Message)
	case api.Error_INVALID:
		return ipc.Errorf(badMasterRequest, "%s", detail.Message)
	}
	return Exception(err)
}

func unsupported(what, advice string) error {
	return ipc.Errorf(ipc.YarnException, "jobtracker does not support %s; %s", what, advice)
}
