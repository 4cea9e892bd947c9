package rpc

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/rpc/admission"
)

// mode is where a method is answered.
type mode int

const (
	// local is answered by the server that is asked.
	local mode = iota
	// read is answered by the leader once it has confirmed that it leads, unless the request says stale.
	read
	// change is answered by the leader, from the log.
	change
	// handOver is answered by the leader, which stops leading by it. A server that forwards such a call
	// must go on waiting when the leader changes, or it would try again and move leadership a second time.
	handOver
)

type handler[Req, Res any] = func(*call, context.Context, *Req) (*Res, error)

// method is a call with one request and one reply.
type method[Req, Res any] struct {
	procedure string
	mode      mode
	handle    handler[Req, Res]
	// takesTurn is for listings, which cost much CPU.
	takesTurn bool
	// audited calls are always recorded. Others are only if they are denied.
	audited bool
}

// unary adds a method's route.
func unary[Req, Res any](s *Service, procedure string, needs auth.Right, mode mode, class admission.Class, handle handler[Req, Res]) {
	m := method[Req, Res]{procedure: procedure, mode: mode, handle: handle, takesTurn: class == admission.List, audited: mode == change || needs == auth.Admin}
	s.mux.Handle(procedure, needs, s.admit(class, oneMessage(connect.NewUnaryHandler(procedure, m.serve, limits(maxRequestBytes), codecs(mode)))))
}

// serve takes a request that has been let in, admitted and read.
func (m method[Req, Res]) serve(ctx context.Context, request *connect.Request[decoded[Req]]) (*connect.Response[Res], error) {
	c := callOf(ctx)
	if err := cmp.Or(c.readHeaders(request.Header()), request.Msg.err); err != nil {
		return nil, toWire(err)
	}
	reply, leaderAddress, err := m.dispatch(ctx, c, &request.Msg.message)
	if err == nil && m.mode == read {
		err = c.countReply(any(reply).(proto.Message))
	}
	if err != nil {
		return nil, toWire(err)
	}
	response := connect.NewResponse(reply)
	if leaderAddress != "" {
		response.Header().Set(api.HeaderLeader, leaderAddress)
	}
	return response, nil
}

// dispatch has a call answered where its mode says, waiting through an election. It returns the leader's address if it forwarded.
func (m method[Req, Res]) dispatch(ctx context.Context, c *call, request *Req) (reply *Res, leaderAddress string, err error) {
	stale, ok := any(request).(interface{ GetStale() bool })
	if m.mode == local || ok && stale.GetStale() {
		c.term = c.Leadership.Term()
		reply, err = m.answer(ctx, c, request)
		return reply, "", err
	}
	// firstTry and tries.next set c.term, which is nil unless this server leads.
	tries := c.firstTry(m.mode == change)
	for {
		if c.term != nil {
			reply, err = m.answerAsLeader(ctx, c, request)
		} else {
			reply, leaderAddress, err = m.forward(ctx, c, request)
		}
		if err == nil {
			return reply, leaderAddress, nil
		}
		if err := tries.next(ctx, err); err != nil {
			return nil, "", err
		}
	}
}

// forward makes one try at the leader, where the call begins again at the guard.
func (m method[Req, Res]) forward(ctx context.Context, c *call, request *Req) (reply *Res, leaderAddress string, err error) {
	ctx, hop, err := c.beginHop(ctx)
	if err != nil {
		return nil, "", err
	}
	switch {
	case m.mode == change && c.requestID == "":
		c.requestID = rand.Text() // so that a try with no answer can be repeated
	case m.mode == handOver:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), 2*leaderWait+time.Second)
		defer cancel()
	}
	reply, err = callServer[Res](ctx, c, hop.address, m.procedure, request)
	leaderAddress, err = hop.end(err)
	return reply, leaderAddress, err
}

func (m method[Req, Res]) answerAsLeader(ctx context.Context, c *call, request *Req) (*Res, error) {
	// The credential may have been revoked while the call waited for a leader.
	if err := c.stillValid(c.principal); err != nil {
		return nil, err
	}
	if m.mode == read {
		if err := c.Raft.Barrier(ctx); err != nil {
			return nil, err
		}
	}
	return m.answer(ctx, c, request)
}

func (m method[Req, Res]) answer(ctx context.Context, c *call, request *Req) (*Res, error) {
	if m.takesTurn {
		if err := c.seat.TakeTurn(ctx); err != nil {
			return nil, err
		}
	}
	reply, err := m.handle(c, ctx, request)
	if m.audited || err != nil && classify(err).detail.Reason == api.Error_DENIED {
		c.auditCall(m.procedure, request, reply, err)
	} else if err == nil && m.mode != handOver { // That has happened, whatever has become of the credential.
		err = c.stillValid(c.principal) // A long poll may have outlasted it.
	}
	return reply, err
}

// askLeader is for a handler that runs on any server, and needs the leader for one step.
func askLeader[Req, Res any](ctx context.Context, c *call, procedure string, mode mode, handle handler[Req, Res], request *Req) (*Res, error) {
	reply, _, err := method[Req, Res]{procedure: procedure, mode: mode, handle: handle}.dispatch(ctx, c, request)
	return reply, err
}

// secureOnly is for the handlers of tokens and keys, which a cluster under --insecure does not have.
func secureOnly[Req, Res any](handle handler[Req, Res]) handler[Req, Res] {
	return func(c *call, ctx context.Context, request *Req) (*Res, error) {
		if !c.secure() {
			return nil, fail(api.Error_WRONG_STATE, "this cluster runs with --insecure, so it has no tokens or keys; see 'jobtracker init --help'")
		}
		return handle(c, ctx, request)
	}
}

// serverStream adds a method that answers one request with many messages, on the server that is asked.
func serverStream[Req, Res any](s *Service, procedure string, needs auth.Right, class admission.Class, handle func(*call, context.Context, *Req, *connect.ServerStream[Res]) error) {
	serve := func(ctx context.Context, request *connect.Request[decoded[Req]], stream *connect.ServerStream[Res]) error {
		c := callOf(ctx)
		if needs == auth.Admin {
			c.audit(c.principal, procedure, "", "allowed") // Only the start of a stream is recorded.
		}
		if err := cmp.Or(c.readHeaders(request.Header()), request.Msg.err); err != nil {
			return toWire(err)
		}
		if err := handle(c, ctx, &request.Msg.message, stream); err != nil {
			return toWire(err)
		}
		return nil
	}
	s.stream(procedure, needs, class, oneMessage(connect.NewServerStreamHandler(procedure, serve, limits(maxRequestBytes), codecs(read))))
}

// stream adds a route whose calls can last, and so must end with their credential.
func (s *Service) stream(pattern string, needs auth.Right, class admission.Class, handler http.Handler) {
	s.mux.Handle(pattern, needs, s.admit(class, s.whileValid(handler)))
}
