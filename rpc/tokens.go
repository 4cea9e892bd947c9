package rpc

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	defaultTokenLife = 90 * 24 * time.Hour
	maxTokenLife     = 10 * 365 * 24 * time.Hour
	// followerWait is how long a revocation waits for a follower to apply it.
	followerWait = time.Second
)

// validUserOrGroup fits what systems call users and groups. With no leading dash, none can pass for an option.
var validUserOrGroup = lazy.Regexp(`^[\pL\pN_][\pL\pN_.@+$-]*$`)

func (c *call) getCaller(context.Context, *api.GetCallerRequest) (*api.GetCallerResponse, error) {
	return &api.GetCallerResponse{Token: c.principal.info}, nil
}

func (c *call) getHadoopToken(_ context.Context, r *api.GetHadoopTokenRequest) (*api.GetHadoopTokenResponse, error) {
	if r.Admin && !c.caller.Admin {
		return nil, fail(api.Error_DENIED, "a Hadoop token with an admin's rights needs the right \"admin\", and the token of %s does not give it", c.caller.User)
	}
	return c.HadoopToken(c.sealer(), c.principal.info, r.Admin), nil
}

func checkTokenRequest(r *api.CreateTokenRequest) error {
	for _, name := range append([]string{r.User}, r.Groups...) {
		if len(name) > maxNameBytes || !validUserOrGroup().MatchString(name) {
			return fail(api.Error_INVALID, "%.64q cannot name a user or a group; use 1 to %d letters, digits and _.@+$-, beginning with a letter, digit or _", name, maxNameBytes)
		}
	}
	switch {
	case len(r.Groups) > maxGroups || !plainName(r.Comment):
		return fail(api.Error_INVALID, "a token has at most %d groups, and a comment of at most %d bytes of plain text", maxGroups, maxNameBytes)
	case r.Role < 0 || r.Role > api.Token_ADMIN:
		return fail(api.Error_INVALID, "role %d does not exist; use VIEWER, USER or ADMIN", r.Role)
	case r.Ttl != nil && (r.Ttl.AsDuration() <= 0 || r.Ttl.AsDuration() > maxTokenLife):
		return fail(api.Error_INVALID, "a token lasts for more than no time, and for at most %d days", maxTokenLife/(24*time.Hour))
	}
	return nil
}

func (c *call) createToken(ctx context.Context, r *api.CreateTokenRequest) (*api.CreateTokenResponse, error) {
	if err := checkTokenRequest(r); err != nil {
		return nil, err
	}
	asked, err := proto.MarshalOptions{Deterministic: true}.Marshal(r)
	if err != nil {
		return nil, err
	}
	// A repeat of the call derives the same secret, from the caller's own, which is never stored.
	token, now := c.sealer().DeriveToken(string(c.principal.token), cmp.Or(c.requestID, rand.Text()), string(asked)), time.Now()
	info := &api.Token{Id: token.ID(), User: r.User, Groups: r.Groups, Role: cmp.Or(r.Role, api.Token_USER), Comment: r.Comment, Creator: c.caller.User,
		CreateTime: timestamppb.New(now), ExpireTime: timestamppb.New(now.Add(cmp.Or(r.Ttl.AsDuration(), defaultTokenLife)))}
	if _, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_CreateToken{CreateToken: &statepb.Token{Info: info, Sha256: token.Hash()}}}); err != nil {
		return nil, err
	}
	record := c.Machine.View().Token(token.ID())
	if record == nil {
		return nil, c.requestIDReused()
	}
	return &api.CreateTokenResponse{Token: record.Info, Secret: string(token)}, nil
}

// visibleTokens returns all tokens to an admin, and to others their own, oldest first.
func (c *call) visibleTokens() []*statepb.Token {
	view := c.Machine.View()
	tokens := slices.Collect(view.Tokens())
	if first := c.firstToken(); view.Token(first.Info.Id) == nil {
		tokens = append(tokens, first)
	}
	tokens = slices.DeleteFunc(tokens, func(t *statepb.Token) bool { return c.replaced(t) || !c.caller.Admin && t.Info.User != c.caller.User })
	slices.SortStableFunc(tokens, func(a, b *statepb.Token) int { return a.Info.CreateTime.AsTime().Compare(b.Info.CreateTime.AsTime()) })
	return tokens
}

func (c *call) listTokens(_ context.Context, r *api.ListTokensRequest) (*api.ListTokensResponse, error) {
	response := &api.ListTokensResponse{}
	for _, token := range c.visibleTokens() {
		if (r.User == "" || r.User == token.Info.User) && (r.All || checkTokenLife(token.Info) == nil) {
			response.Tokens = append(response.Tokens, token.Info)
		}
	}
	return response, nil
}

func (c *call) revokeTokens(ctx context.Context, r *api.RevokeTokensRequest) (*api.RevokeTokensResponse, error) {
	// In place, since it may be a whole token, and the request goes to the audit log.
	r.Id = auth.IDOf(r.Id)
	if (r.Id == "") == (r.User == "") {
		return nil, fail(api.Error_INVALID, "name either a token's ID or a user")
	}
	revoke := &statepb.RevokeTokens{}
	for _, token := range c.visibleTokens() {
		if (token.Info.Id == r.Id || token.Info.User == r.User) && token.Info.Role <= c.principal.info.Role {
			revoke.Tokens = append(revoke.Tokens, token)
		}
	}
	switch {
	case len(revoke.Tokens) == 0 && !c.caller.Admin:
		return nil, fail(api.Error_DENIED, "revoking a token that is not your own, or has a higher role, needs the right \"admin\"")
	case len(revoke.Tokens) == 0:
		return nil, fail(api.Error_NOT_FOUND, "no token fits %.24q; 'jobtracker token list' shows them", r.Id+r.User)
	}
	if c.Machine.View().Version() > 1 {
		revoke.WholeUser, revoke.First = r.User != "", c.firstToken().Info
	}
	if _, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_RevokeTokens{RevokeTokens: revoke}}); err != nil {
		return nil, err
	}
	c.awaitFollowers(ctx)
	response := &api.RevokeTokensResponse{}
	for _, token := range revoke.Tokens {
		response.Tokens = append(response.Tokens, cmp.Or(c.Machine.View().Token(token.Info.Id), token).Info)
	}
	return response, nil
}

// awaitFollowers returns once each server that answers has applied what this one has. A revocation then
// holds also for the calls that they answer themselves, such as stale reads.
func (c *call) awaitFollowers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, followerWait)
	defer cancel()
	index := c.Machine.View().Meta().Index
	var waits sync.WaitGroup
	for _, address := range c.ServerAddresses() {
		waits.Go(func() {
			for {
				answer, err := c.probeOne(ctx, address)
				if err != nil || answer.GetServer().GetAppliedIndex() >= index || !c.pause(ctx, nil, 5*time.Millisecond) {
					return
				}
			}
		})
	}
	waits.Wait()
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
