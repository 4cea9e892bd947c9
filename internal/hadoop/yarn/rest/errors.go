package rest

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/inprocess"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
	"example.com/jobtracker/internal/hadoop/yarn/rm"
)

const (
	badRequestClass   = "org.apache.hadoop.yarn.webapp.BadRequestException"
	notFoundClass     = "org.apache.hadoop.yarn.webapp.NotFoundException"
	forbiddenClass    = "org.apache.hadoop.yarn.webapp.ForbiddenException"
	unauthorizedClass = "org.apache.hadoop.security.authorize.AuthorizationException"
)

// problem is a RemoteException.
type problem struct {
	status  int
	class   ipc.Class
	message string
}

func (p *problem) Error() string { return p.message }

func badRequest(format string, args ...any) error {
	return &problem{http.StatusBadRequest, badRequestClass, fmt.Sprintf(format, args...)}
}

func notFound(format string, args ...any) error {
	return &problem{http.StatusNotFound, notFoundClass, fmt.Sprintf(format, args...)}
}

func problemOf(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	err = rm.Exception(err)
	p := &problem{http.StatusBadRequest, badRequestClass, err.Error()}
	switch ipc.ClassOf(err) {
	case rm.ApplicationNotFound, rm.AttemptNotFound:
		p.status, p.class = http.StatusNotFound, notFoundClass
	case ipc.AccessControl:
		p.status, p.class = http.StatusForbidden, forbiddenClass
	case ipc.InvalidToken:
		p.status, p.class = http.StatusUnauthorized, unauthorizedClass
	case ipc.Standby, ipc.Retriable:
		p.status, p.class = http.StatusServiceUnavailable, ipc.Retriable
	}
	return p
}

// WriteError answers with an error of the API, as a RemoteException.
func WriteError(w http.ResponseWriter, err error) {
	if detail := inprocess.Detail(err); detail.GetReason() == api.Error_OVERLOADED {
		w.Header().Set("Retry-After", strconv.FormatInt(detail.RetryAfter.GetSeconds()+1, 10))
	}
	p := problemOf(err)
	class := string(p.class)
	write(w, p.status, object{"RemoteException": object{"exception": class[strings.LastIndexByte(class, '.')+1:], "javaClassName": class, "message": p.message}})
}
