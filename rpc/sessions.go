package rpc

import (
	"context"
	"fmt"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/statepb"
)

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

func (c *call) endSessions(ctx context.Context, _ *api.EndSessionsRequest) (*api.EndSessionsResponse, error) {
	if refusal := c.Machine.View().Require(2, "ending a session on every server"); refusal != nil {
		return nil, apiError{refusal}
	}
	end := &statepb.EndSessions{Token: c.findToken(c.principal.info.Id)}
	if _, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_EndSessions{EndSessions: end}}); err != nil {
		return nil, err
	}
	c.awaitFollowers(ctx)
	return &api.EndSessionsResponse{}, nil
}
