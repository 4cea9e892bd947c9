package web

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/api/apiconnect"
	"example.com/jobtracker/internal/auth"
)

const (
	// A read waits leaderPatience for a leader that this server believes in, and else an election's time.
	leaderPatience   = 2 * time.Second
	electionPatience = 400 * time.Millisecond
	// insecureUser is whom the API sees under --insecure.
	insecureUser = "web"
)

// call calls the API as the visitor.
func call[Res, Req any](ctx context.Context, v *visit, procedure string, message *Req) (*Res, error) {
	request := connect.NewRequest(message)
	if v.secure() {
		auth.SetBearer(request.Header(), v.session.Token)
	} else {
		request.Header().Set(api.HeaderUser, insecureUser)
	}
	if id := v.r.Header.Get(api.HeaderRequestID); id != "" {
		request.Header().Set(api.HeaderRequestID, id)
	}
	client := connect.NewClient[Req, Res](inProcess{v.API, v.r.RemoteAddr}, "http://localhost"+procedure, connect.WithAcceptCompression("gzip", nil, nil))
	response, err := client.CallUnary(ctx, request)
	if err != nil {
		return nil, err
	}
	return response.Msg, nil
}

// read is call for a request that has the field "stale", which it sets if no leader answers in time.
func read[Res, Req any](v *visit, procedure string, message *Req) (*Res, error) {
	if !v.stale {
		patience := leaderPatience
		if v.self.GetLeaderAddress() == "" {
			patience = electionPatience
		}
		ctx, cancel := context.WithTimeout(v.r.Context(), patience)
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

// inProcess is an HTTP client whose calls go straight to a handler, from the visitor's address.
type inProcess struct {
	handler http.Handler
	from    string
}

func (c inProcess) Do(r *http.Request) (*http.Response, error) {
	defer r.Body.Close()
	answer := &recorder{header: http.Header{}}
	r.RemoteAddr = c.from
	c.handler.ServeHTTP(answer, r)
	return &http.Response{StatusCode: cmp.Or(answer.status, http.StatusOK), Header: answer.header, Body: io.NopCloser(&answer.Buffer)}, nil
}

type recorder struct {
	bytes.Buffer
	header http.Header
	status int
}

func (r *recorder) Header() http.Header    { return r.header }
func (r *recorder) WriteHeader(status int) { r.status = status }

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
