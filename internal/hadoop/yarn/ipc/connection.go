package ipc

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

// connection is a server's end of one.
type connection struct {
	server *Server
	socket net.Conn
	in     *bufio.Reader
	caller Caller
	// user is whose share it takes, once the handshake is over.
	user string
	// last is the header of the frame being read, which a fatal error answers.
	last *yarnpb.RpcRequestHeader

	writing sync.Mutex
	calls   sync.WaitGroup
}

func (s *Server) serve(ctx context.Context, socket net.Conn) {
	c := &connection{server: s, socket: socket, in: bufio.NewReader(socket), caller: Caller{Address: socket.RemoteAddr().String()}}
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	counted := &cancellingConn{socket, cancel}
	s.connections.Add(counted)
	defer s.connections.Remove(counted)
	err := c.handshake(ctx)
	if err == nil {
		c.user = c.caller.User
		if c.caller.Identifier != nil {
			c.user = s.config.UserOf(c.caller.Identifier)
		}
		s.connections.Assign(counted, c.user)
		err = c.readCalls(ctx)
	}
	if _, refused := errors.AsType[*Error](err); refused {
		s.config.Log.Debug("refused a Hadoop RPC connection", "from", socket.RemoteAddr(), "error", err)
		c.refuse(err)
	}
	cancel()
	_ = socket.Close()
	c.calls.Wait()
}

func (c *connection) readCalls(ctx context.Context) error {
	slots := make(chan struct{}, callsPerConnection)
	for {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		c.last = nil
		_ = c.socket.SetReadDeadline(time.Now().Add(idleTimeout))
		size, err := readLength(c.in, MaxRequestBytes)
		if err != nil {
			return err
		}
		held := share.One(bytesOf(size))
		if err := c.server.limiter.await(ctx, c.user, held); err != nil {
			return err
		}
		release := func() {
			c.server.limiter.release(c.user, held)
			<-slots
		}
		answer, err := c.readCall(size)
		if err != nil {
			release()
			return err
		}
		c.calls.Go(func() {
			defer release()
			answer(ctx)
		})
	}
}

// readCall reads the rest of a frame, and returns the work that it asks for.
func (c *connection) readCall(size int) (func(context.Context), error) {
	_ = c.socket.SetReadDeadline(time.Now().Add(frameTimeout))
	f, err := readBody(c.in, size)
	if err != nil {
		return nil, err
	}
	header, err := c.readHeader(&f)
	switch {
	case err != nil:
		return nil, err
	case header.GetCallId() == callPing:
		return func(context.Context) {}, nil
	case header.GetCallId() < 0:
		return nil, malformed("call %d belongs in the handshake, which is over", header.GetCallId())
	case header.GetRpcKind() != yarnpb.RpcKind_RPC_PROTOCOL_BUFFER:
		return nil, refusal(yarnpb.RpcErrorCode_FATAL_UNSUPPORTED_SERIALIZATION, Unsupported, "jobtracker answers only calls in protocol buffers, not %s", header.GetRpcKind())
	}
	var named yarnpb.RequestHeader
	if err := f.decode(&named); err != nil {
		return nil, err
	}
	call := Call{Caller: c.caller, Protocol: named.GetDeclaringClassProtocolName(), Method: named.GetMethodName()}
	call.Caller.RequestID = fmt.Sprintf("%.16x-%d", header.ClientId, header.GetCallId())
	if call.Request, err = f.next(); err != nil {
		return nil, err
	}
	return func(ctx context.Context) {
		response, err := c.handle(ctx, call, named.GetClientProtocolVersion())
		// A reply is held until the client takes it. One that has no room is dropped, since waiting would hold it too.
		if held := (share.Amount{Bytes: bytesOf(len(response))}); held.Bytes > 0 {
			if refusal := c.server.limiter.take(c.user, held); refusal != nil {
				response, err = nil, Errorf(Retriable, "%v", refusal)
			} else {
				defer c.server.limiter.release(c.user, held)
			}
		}
		switch {
		case ctx.Err() != nil:
			// The client must see a lost connection, which it retries, and not the handler's word for it.
		case err != nil:
			c.send(failure(header, yarnpb.RpcStatus_RPC_ERROR, err, yarnpb.RpcErrorCode_ERROR_APPLICATION))
		default:
			c.send(replyTo(header, yarnpb.RpcStatus_RPC_SUCCESS), response)
		}
	}, nil
}

func (c *connection) readHeader(f *frame) (*yarnpb.RpcRequestHeader, error) {
	header := &yarnpb.RpcRequestHeader{}
	if err := f.decode(header); err != nil {
		return nil, err
	}
	c.last = header
	return header, nil
}

func (c *connection) handle(ctx context.Context, call Call, protocolVersion uint64) (response []byte, err error) {
	if protocolVersion != 1 {
		return nil, refusal(yarnpb.RpcErrorCode_ERROR_RPC_VERSION_MISMATCH, Unsupported, "jobtracker does not serve version %d of %.200q", protocolVersion, call.Protocol)
	}
	defer func() {
		if cause := recover(); cause != nil {
			c.server.config.Log.Error("a Hadoop RPC call panicked", "method", call.Method, "cause", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("%.100q met an internal error, which is in jobtracker's log", call.Method)
		}
	}()
	return c.server.config.Handler(ctx, call)
}

// send closes the connection if it fails, which ends the reader too.
func (c *connection) send(header *yarnpb.RpcResponseHeader, response ...[]byte) {
	c.writing.Lock()
	defer c.writing.Unlock()
	_ = c.socket.SetWriteDeadline(time.Now().Add(frameTimeout))
	if writeFrame(c.socket, []proto.Message{header}, response...) != nil {
		_ = c.socket.Close()
	}
}

func (c *connection) refuse(err error) {
	c.send(failure(c.last, yarnpb.RpcStatus_RPC_FATAL, err, yarnpb.RpcErrorCode_FATAL_UNAUTHORIZED))
	if tcp, ok := c.socket.(*net.TCPConn); ok {
		_ = tcp.CloseWrite()
	}
	_ = c.socket.SetReadDeadline(time.Now().Add(lingerTimeout))
	_, _ = io.Copy(io.Discard, c.in)
}

func replyTo(request *yarnpb.RpcRequestHeader, status yarnpb.RpcStatus) *yarnpb.RpcResponseHeader {
	if request == nil {
		request = &yarnpb.RpcRequestHeader{CallId: new(int32(callUnknown))}
	}
	return &yarnpb.RpcResponseHeader{CallId: new(uint32(request.GetCallId())), Status: &status, ServerIpcVersionNum: new(uint32(version)),
		ClientId: request.ClientId, RetryCount: request.RetryCount}
}

func failure(request *yarnpb.RpcRequestHeader, status yarnpb.RpcStatus, err error, detail yarnpb.RpcErrorCode) *yarnpb.RpcResponseHeader {
	header := replyTo(request, status)
	header.ExceptionClassName = new(string(ClassOf(err)))
	header.ErrorMsg = new(strings.ToValidUTF8(err.Error(), "?"))
	header.ErrorDetail = new(detailOf(err, detail))
	return header
}
