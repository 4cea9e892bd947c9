package rpc

import (
	"context"
	"crypto/subtle"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/statepb"
)

// firstToken is the admin token that `jobtracker init` made.
func (s *Service) firstToken() *statepb.Token {
	first := s.Credentials().FirstToken
	return &statepb.Token{First: true, Sha256: first.Hash, Info: &api.Token{Id: first.ID, User: "admin", Role: api.Token_ADMIN,
		Comment: "admin.token", CreateTime: timestamppb.New(first.Created), ExpireTime: timestamppb.New(first.Expires)}}
}

// findToken returns nil for a token that this server has not heard of.
func (s *Service) findToken(id string) *statepb.Token {
	record := s.Unapplied.token(s.Machine.View(), id)
	if record == nil && id == s.Credentials().FirstToken.ID {
		return s.firstToken()
	} else if s.replaced(record) {
		return nil
	}
	return record
}

// replaced reports whether a record is of a first admin token that has logged out, and that the credentials no longer name.
func (s *Service) replaced(record *statepb.Token) bool {
	return record.GetFirst() && record.Info.RevokeTime == nil && record.Info.Id != s.Credentials().FirstToken.ID
}

// checkToken asks the leader about a token that is unknown here, since this server may lag. What it does know
// to be bad stays bad, and what it takes for good the leader checks again.
func (s *Service) checkToken(ctx context.Context, token auth.Token, id string, forwarded bool) (*api.Token, error) {
	if record := s.findToken(id); record != nil {
		return verifyToken(record, token)
	}
	c := s.ownCall()
	c.principal.token, c.forwarded = token, forwarded
	verify := func(*call, context.Context, *api.GetCallerRequest) (*api.GetCallerResponse, error) {
		info, err := verifyToken(s.findToken(id), token)
		return &api.GetCallerResponse{Token: info}, err
	}
	reply, err := askLeader(ctx, c, apiconnect.AccessServiceGetCallerProcedure, read, verify, &api.GetCallerRequest{})
	// The usual words name the servers, and this may be a stranger.
	if err != nil && classify(err).tryAgain() {
		err = fail(classify(err).detail.Reason, "this server does not know the token, and has no leader to ask")
	}
	return reply.GetToken(), err
}

// verifyToken takes a token, or a ticket for it that has been checked.
func verifyToken(record *statepb.Token, token auth.Token) (*api.Token, error) {
	if record == nil || !auth.IsCallerTicket(string(token)) && subtle.ConstantTimeCompare(record.Sha256, token.Hash()) != 1 {
		return nil, unauthenticated("this cluster does not know the token; ask an admin for one")
	}
	return record.Info, checkTokenLife(record.Info)
}

func checkTokenLife(info *api.Token) error {
	if info.RevokeTime != nil {
		return unauthenticated("token %s has been revoked; ask an admin for another", info.Id)
	} else if expiry := info.ExpireTime.AsTime(); !time.Now().Before(expiry) {
		return unauthenticated("token %s expired at %s; ask an admin for another", info.Id, expiry.Format(time.RFC3339))
	}
	return nil
}

// SessionKey returns the secret that encrypts the web pages' sessions, which all servers share.
func (s *Service) SessionKey() []byte { return s.sealer().Digest("web sessions") }

// SessionMark returns what a new session shows beside its token: how often the token has logged out, and
// the cluster's ID, because a restore takes that count back.
func (s *Service) SessionMark(tokenID string) string {
	return fmt.Sprint(s.findToken(tokenID).GetLogouts(), " ", s.Transport.ClusterID())
}

// CanEndSessions reports whether the cluster can record a logout.
func (s *Service) CanEndSessions() bool { return s.Machine.View().Version() > 1 }

// checkSession accepts a higher count of logouts than it knows, since this server may lag.
func (s *Service) checkSession(mark string, token *statepb.Token) error {
	if mark == "" {
		return nil
	}
	var logouts int64
	var cluster string
	_, _ = fmt.Sscan(mark, &logouts, &cluster) // A damaged mark names no cluster.
	if cluster != s.Transport.ClusterID() || logouts < token.GetLogouts() {
		return unauthenticated("this session has ended; log in again")
	}
	return nil
}
