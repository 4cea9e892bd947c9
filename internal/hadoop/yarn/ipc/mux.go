package ipc

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

// The protocols' names on the wire. Each has only a version 1.
const (
	ClientProtocol    = "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB"
	MasterProtocol    = "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB"
	ContainerProtocol = "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB"
	HAProtocol        = "org.apache.hadoop.ha.HAServiceProtocol"
)

// Caller is who makes a call. It has either a User or an Identifier.
type Caller struct {
	// User is the name that the caller stated, unproved.
	User string
	// Identifier is that of the token whose password the caller proved to hold.
	// It was checked when the connection opened, so check expiry and revocation on each call.
	Identifier []byte
	// Address is the far end of the connection.
	Address string
	// RequestID is made of the client's own ID and its number for the call. A retry has the same one, on any server.
	RequestID string
}

// Call is a request that has not been decoded, and so can be passed on.
type Call struct {
	Caller           Caller
	Protocol, Method string
	Request          []byte
}

// Handler answers a call with an encoded response. It is called concurrently. ctx ends with the connection.
type Handler func(ctx context.Context, call Call) ([]byte, error)

// Mux is a table of methods, whose Handle is a Handler. The zero value is empty. Fill it before serving.
type Mux struct {
	protocols map[string]map[string]Handler
}

// Message is a pointer to the generated message T.
type Message[T any] interface {
	*T
	proto.Message
}

// Register adds a method to a table.
func Register[Request any, In Message[Request], Out proto.Message](m *Mux, protocol, method string, answer func(context.Context, Caller, In) (Out, error)) {
	if m.protocols == nil {
		m.protocols = map[string]map[string]Handler{}
	}
	if m.protocols[protocol] == nil {
		m.protocols[protocol] = map[string]Handler{}
	}
	m.protocols[protocol][method] = func(ctx context.Context, call Call) ([]byte, error) {
		request := In(new(Request))
		if err := proto.Unmarshal(call.Request, request); err != nil {
			return nil, fmt.Errorf("cannot read the request to %s: %w", method, err)
		}
		response, err := answer(ctx, call.Caller, request)
		if err != nil {
			return nil, err
		}
		return proto.Marshal(response)
	}
}

// Methods lists the names of a protocol's methods, sorted.
func (m *Mux) Methods(protocol string) []string {
	return slices.Sorted(maps.Keys(m.protocols[protocol]))
}

// Handle runs the method that a call names, or refuses it by name.
func (m *Mux) Handle(ctx context.Context, call Call) ([]byte, error) {
	methods, ok := m.protocols[call.Protocol]
	if !ok {
		return nil, refusal(yarnpb.RpcErrorCode_ERROR_NO_SUCH_PROTOCOL, Unsupported,
			"jobtracker does not serve %.200q on this port, so cannot answer %.100q; docs/yarn.md lists what it serves", call.Protocol, call.Method)
	}
	method, ok := methods[call.Method]
	if !ok {
		return nil, refusal(yarnpb.RpcErrorCode_ERROR_NO_SUCH_METHOD, Unsupported,
			"jobtracker does not support %.100q of %s; docs/yarn.md lists what it supports", call.Method, call.Protocol)
	}
	return method(ctx, call)
}
