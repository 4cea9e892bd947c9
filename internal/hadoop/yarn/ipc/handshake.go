package ipc

import (
	"context"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"io"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

const notHTTP = "HTTP/1.1 404 Not Found\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\nThis port speaks Hadoop RPC, not HTTP.\n"

// handshake learns who calls.
func (c *connection) handshake(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	_ = c.socket.SetDeadline(time.Now().Add(handshakeTimeout))
	var opening [7]byte
	if _, err := io.ReadFull(c.in, opening[:]); err != nil {
		return err
	}
	switch auth := opening[6]; {
	case string(opening[:4]) == "GET ":
		_, _ = io.WriteString(c.socket, notHTTP)
		return io.EOF
	case string(opening[:4]) != magic || opening[4] != version:
		return refusal(yarnpb.RpcErrorCode_FATAL_VERSION_MISMATCH, Unsupported, "this port speaks version %d of Hadoop RPC, and got %q", version, opening[:5])
	case auth == authSASL:
		if err := c.negotiate(ctx); err != nil {
			return err
		}
	case auth != authNone:
		return malformed("authentication protocol %d is unknown", auth)
	}
	var stated yarnpb.IpcConnectionContext
	if err := c.expect(callContext, &stated); err != nil || c.caller.Identifier != nil {
		return err
	}
	if !c.server.config.AllowSimple {
		return c.needsToken()
	}
	c.caller.User = stated.GetUserInfo().GetEffectiveUser()
	if c.caller.User == "" {
		return Errorf(AccessControl, "the connection has neither a token nor a user's name")
	}
	return nil
}

func (c *connection) needsToken() error {
	return Errorf(AccessControl, "%s", strings.TrimSpace("jobtracker does not trust a stated user name here, and the client has no token for this address. "+c.server.config.TokenAdvice))
}

func (c *connection) expect(callID int32, into proto.Message) error {
	c.last = nil
	f, err := readFrame(c.in, smallFrameBytes)
	if err != nil {
		return err
	}
	header, err := c.readHeader(&f)
	if err != nil {
		return err
	}
	if header.GetCallId() != callID {
		return malformed("the handshake needs call %d next, and got %d", callID, header.GetCallId())
	}
	return f.decode(into)
}

func (c *connection) expectSASL(state yarnpb.SaslState) (*yarnpb.RpcSasl, error) {
	step := &yarnpb.RpcSasl{}
	if err := c.expect(callSASL, step); err != nil {
		return nil, err
	}
	if step.GetState() != state {
		return nil, malformed("the handshake needs %s next, and got %s", state, step.GetState())
	}
	return step, nil
}

func (c *connection) sendSASL(step *yarnpb.RpcSasl) error {
	return writeFrame(c.socket, []proto.Message{replyTo(c.last, yarnpb.RpcStatus_RPC_SUCCESS), step})
}

// negotiate offers SIMPLE even where it is refused: a client with no method in common would say so in its own words, without our advice.
func (c *connection) negotiate(ctx context.Context) error {
	if _, err := c.expectSASL(yarnpb.SaslState_SASL_NEGOTIATE); err != nil {
		return err
	}
	nonce := c.server.newNonce()
	offer := &yarnpb.RpcSasl{State: yarnpb.SaslState_SASL_NEGOTIATE.Enum()}
	if c.server.config.Password != nil {
		offer.Auths = append(offer.Auths, &yarnpb.SaslAuth{Method: new(methodToken), Mechanism: new(mechanismDigest), Protocol: new(""), ServerId: new(realm), Challenge: challenge(nonce)})
	}
	offer.Auths = append(offer.Auths, &yarnpb.SaslAuth{Method: new(methodSimple), Mechanism: new("")})
	if err := c.sendSASL(offer); err != nil {
		return err
	}
	choice, err := c.expectSASL(yarnpb.SaslState_SASL_INITIATE)
	switch {
	case err != nil:
		return err
	case len(choice.Auths) != 1:
		return malformed("the client must pick one way to authenticate, and picked %d", len(choice.Auths))
	case choice.Auths[0].GetMethod() == methodSimple:
		return nil
	case choice.Auths[0].GetMethod() != methodToken || c.server.config.Password == nil:
		return Errorf(AccessControl, "authentication by %.40q was not offered", choice.Auths[0].GetMethod())
	}
	proof, err := c.verify(ctx, nonce, string(choice.Token))
	if err != nil {
		return err
	}
	return c.sendSASL(&yarnpb.RpcSasl{State: yarnpb.SaslState_SASL_SUCCESS.Enum(), Token: []byte(proof)})
}

// verify checks a client's answer to the challenge, and returns the server's own proof.
func (c *connection) verify(ctx context.Context, nonce, answer string) (string, error) {
	said, err := parseDirectives(answer)
	if err != nil {
		return "", Errorf(AccessControl, "cannot read the answer to the challenge: %v", err)
	}
	if qop := said["qop"]; qop != "" && qop != "auth" {
		return "", Errorf(AccessControl, "jobtracker does not offer the protection %.20q; set hadoop.rpc.protection to authentication", qop)
	}
	identifier, err := base64.StdEncoding.DecodeString(said["username"])
	if err != nil || len(identifier) == 0 {
		return "", Errorf(InvalidToken, "the answer to the challenge names no token")
	}
	password, err := c.server.config.Password(ctx, identifier)
	if _, classed := errors.AsType[*Error](err); classed {
		return "", err
	} else if ctx.Err() != nil {
		return "", ctx.Err()
	} else if err != nil {
		return "", Errorf(InvalidToken, "%v", err)
	}
	// The nonce is ours, so an answer to another challenge cannot match.
	d := digest{username: said["username"], nonce: nonce, clientNonce: said["cnonce"], uri: said["digest-uri"], password: password}
	if len(password) == 0 || subtle.ConstantTimeCompare([]byte(d.clientProof()), []byte(said["response"])) != 1 {
		return "", Errorf(InvalidToken, "the token's password is wrong: this cluster did not issue it")
	}
	c.caller.Identifier = identifier
	return d.serverProof(), nil
}
