package web

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/inprocess"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

const (
	// A read waits leaderTimeout for a leader that this server believes in, and else an election's time.
	leaderTimeout   = 2 * time.Second
	electionTimeout = 400 * time.Millisecond
	// insecureUser is whom the API sees under --insecure.
	insecureUser = "web"
)

// call calls the API as the visitor.
func call[Res, Req any](ctx context.Context, v *visit, procedure string, message *Req) (*Res, error) {
	caller := inprocess.Caller{API: v.API, From: v.r.RemoteAddr, User: insecureUser, RequestID: v.r.Header.Get(api.HeaderRequestID)}
	if v.secure() {
		caller.Credential, caller.Narrowing.Session = v.session.Token, v.session.Mark
	}
	return inprocess.Call[Res](ctx, caller, procedure, message)
}

// read is call for a request that has the field "stale", which it sets if no leader answers in time.
func read[Res, Req any](v *visit, procedure string, message *Req) (*Res, error) {
	if !v.stale {
		timeout := leaderTimeout
		if v.self.GetLeaderAddress() == "" {
			timeout = electionTimeout
		}
		ctx, cancel := context.WithTimeout(v.r.Context(), timeout)
		defer cancel()
		response, err := call[Res](ctx, v, procedure, message)
		if err == nil || statusOf(err) != http.StatusServiceUnavailable {
			return response, err
		}
		v.stale = true
	}
	fields := any(message).(proto.Message).ProtoReflect()
	fields.Set(fields.Descriptor().Fields().ByName("stale"), protoreflect.ValueOfBool(true))
	return call[Res](v.r.Context(), v, procedure, message)
}

func (v *visit) clusterStatus() (_ *api.GetStatusResponse, err error) {
	if v.status == nil {
		v.status, err = read[api.GetStatusResponse](v, apiconnect.ClusterServiceGetStatusProcedure, &api.GetStatusRequest{})
	}
	return v.status, err
}

func refuse(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

func messageOf(err error) string {
	if wire, ok := errors.AsType[*connect.Error](err); ok {
		return wire.Message()
	}
	return err.Error()
}

func statusOf(err error) int {
	switch connect.CodeOf(err) {
	case connect.CodeUnauthenticated:
		return http.StatusUnauthorized
	case connect.CodePermissionDenied:
		return http.StatusForbidden
	case connect.CodeNotFound:
		return http.StatusNotFound
	case connect.CodeInvalidArgument, connect.CodeOutOfRange:
		return http.StatusBadRequest
	case connect.CodeFailedPrecondition, connect.CodeAlreadyExists:
		return http.StatusConflict
	}
	return http.StatusServiceUnavailable
}
