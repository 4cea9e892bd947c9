// Package inprocess lets a server's other faces, such as the web pages, call its own API without a connection.
// So rights, forwarding, limits and the audit log apply to them as to any client.
package inprocess

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
)

// Caller is somebody who calls the API.
type Caller struct {
	API http.Handler
	// From is the address for the audit log.
	From string
	// Credential is a token or a ticket. Under --insecure, User names the caller.
	Credential, User string
	Narrowing        auth.Narrowing
	RequestID        string
}

// Call makes a unary call.
func Call[Res, Req any](ctx context.Context, c Caller, procedure string, message *Req) (*Res, error) {
	request := connect.NewRequest(message)
	auth.SetBearer(request.Header(), c.Credential)
	c.Narrowing.Set(request.Header())
	for name, value := range map[string]string{api.HeaderUser: c.User, api.HeaderRequestID: c.RequestID} {
		if value != "" {
			request.Header().Set(name, value)
		}
	}
	client := connect.NewClient[Req, Res](direct{c.API, c.From}, "http://localhost"+procedure, connect.WithAcceptCompression("gzip", nil, nil))
	response, err := client.CallUnary(ctx, request)
	if err != nil {
		return nil, err
	}
	return response.Msg, nil
}

// Detail returns the reason and the words of an error from Call, or nil if it has none.
func Detail(err error) *api.Error {
	if wire, ok := errors.AsType[*connect.Error](err); ok {
		for _, detail := range wire.Details() {
			value, _ := detail.Value() // One that cannot be read is not the one sought.
			if reason, ok := value.(*api.Error); ok {
				return reason
			}
		}
	}
	return nil
}

type direct struct {
	handler http.Handler
	from    string
}

func (d direct) Do(r *http.Request) (*http.Response, error) {
	defer r.Body.Close()
	answer := httptest.NewRecorder()
	r.RemoteAddr = d.from
	d.handler.ServeHTTP(answer, r)
	return answer.Result(), nil
}
