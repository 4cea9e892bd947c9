package ipc

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"sync"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

// maxResponseBytes is the limit in Hadoop's own client.
const maxResponseBytes = 128 << 20

// Identity is what a Client presents: the token if there is one, and else the name.
type Identity struct {
	User  string
	Token *yarnpb.Token
}

// Client is one connection, on which calls take turns. It neither retries nor fails over.
type Client struct {
	socket net.Conn
	in     *bufio.Reader
	id     []byte

	mu    sync.Mutex
	calls int32
}

// Dial connects and authenticates. A stated name is refused only at the first call.
func Dial(ctx context.Context, address string, identity Identity) (*Client, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return open(ctx, socket, identity)
}

func open(ctx context.Context, socket net.Conn, identity Identity) (*Client, error) {
	c := &Client{socket: socket, in: bufio.NewReader(socket), id: []byte(rand.Text()[:16])}
	defer context.AfterFunc(ctx, c.Close)()
	if err := c.handshake(identity); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close ends the connection.
func (c *Client) Close() { _ = c.socket.Close() }

// Call returns an *Error for an exception. If ctx ends first, the connection is closed.
func (c *Client) Call(ctx context.Context, protocol, method string, request, response proto.Message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer context.AfterFunc(ctx, c.Close)()
	c.calls++
	named := &yarnpb.RequestHeader{MethodName: &method, DeclaringClassProtocolName: &protocol, ClientProtocolVersion: new(uint64(1))}
	if err := c.send(c.calls, named, request); err != nil {
		return err
	}
	return c.receive(response)
}

func (c *Client) handshake(identity Identity) error {
	auth, stated := byte(authSASL), &yarnpb.IpcConnectionContext{}
	if identity.Token == nil {
		auth, stated.UserInfo = authNone, &yarnpb.UserInformation{EffectiveUser: &identity.User}
	}
	if _, err := c.socket.Write(append([]byte(magic), version, 0, auth)); err != nil {
		return err
	}
	if identity.Token != nil {
		if err := c.prove(identity.Token); err != nil {
			return err
		}
	}
	return c.send(callContext, stated)
}

func (c *Client) prove(token *yarnpb.Token) error {
	offer, err := c.exchange(&yarnpb.RpcSasl{State: yarnpb.SaslState_SASL_NEGOTIATE.Enum()})
	if err != nil {
		return err
	}
	if len(offer.Auths) == 0 || offer.Auths[0].GetMethod() != methodToken {
		return errors.New("the server takes no tokens")
	}
	asked, err := parseDirectives(string(offer.Auths[0].Challenge))
	if err != nil {
		return err
	}
	d := digest{username: base64.StdEncoding.EncodeToString(token.Identifier), nonce: asked["nonce"], clientNonce: rand.Text(), uri: "/" + realm, password: token.Password}
	answer := fmt.Appendf(nil, `charset=utf-8,username="%s",realm="%s",nonce="%s",nc=%s,cnonce="%s",digest-uri="%s",response=%s,qop=auth`,
		d.username, realm, d.nonce, firstUse, d.clientNonce, d.uri, d.clientProof())
	outcome, err := c.exchange(&yarnpb.RpcSasl{State: yarnpb.SaslState_SASL_INITIATE.Enum(), Token: answer, Auths: offer.Auths[:1]})
	if err == nil && string(outcome.Token) != d.serverProof() {
		return errors.New("the server does not know the token's password")
	}
	return err
}

func (c *Client) exchange(step *yarnpb.RpcSasl) (*yarnpb.RpcSasl, error) {
	if err := c.send(callSASL, step); err != nil {
		return nil, err
	}
	reply := &yarnpb.RpcSasl{}
	return reply, c.receive(reply)
}

func (c *Client) send(callID int32, messages ...proto.Message) error {
	header := &yarnpb.RpcRequestHeader{RpcKind: yarnpb.RpcKind_RPC_PROTOCOL_BUFFER.Enum(), RpcOp: yarnpb.Operation_RPC_FINAL_PACKET.Enum(), CallId: &callID, ClientId: c.id}
	return writeFrame(c.socket, append([]proto.Message{header}, messages...))
}

func (c *Client) receive(into proto.Message) error {
	f, err := readFrame(c.in, maxResponseBytes)
	if err != nil {
		return err
	}
	var header yarnpb.RpcResponseHeader
	if err := f.decode(&header); err != nil {
		return err
	}
	if header.GetStatus() != yarnpb.RpcStatus_RPC_SUCCESS {
		return &Error{Class: Class(header.GetExceptionClassName()), Message: header.GetErrorMsg()}
	}
	return f.decode(into)
}
