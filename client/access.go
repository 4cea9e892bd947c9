package client

import (
	"context"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

// CreateToken makes a token. The response is the only place where its secret ever appears.
func (c *Client) CreateToken(ctx context.Context, request *api.CreateTokenRequest) (*api.CreateTokenResponse, error) {
	return call[api.CreateTokenResponse](ctx, c, change, apiconnect.AccessServiceCreateTokenProcedure, request)
}

// Tokens lists every token for an admin, and for anyone else their own.
func (c *Client) Tokens(ctx context.Context, request *api.ListTokensRequest) ([]*api.Token, error) {
	response, err := call[api.ListTokensResponse](ctx, c, read, apiconnect.AccessServiceListTokensProcedure, request)
	return response.GetTokens(), err
}

// RevokeTokens revokes one token, or all of a user's, and returns them.
func (c *Client) RevokeTokens(ctx context.Context, request *api.RevokeTokensRequest) ([]*api.Token, error) {
	response, err := call[api.RevokeTokensResponse](ctx, c, change, apiconnect.AccessServiceRevokeTokensProcedure, request)
	return response.GetTokens(), err
}

// Caller describes this client's own token.
func (c *Client) Caller(ctx context.Context) (*api.Token, error) {
	response, err := call[api.GetCallerResponse](ctx, c, read, apiconnect.AccessServiceGetCallerProcedure, &api.GetCallerRequest{})
	return response.GetToken(), err
}

// HadoopToken returns the parts of a credential for Hadoop's clients, which stands for this client's token and ends with it.
// It has at most a user's rights.
func (c *Client) HadoopToken(ctx context.Context) (*api.GetHadoopTokenResponse, error) {
	return call[api.GetHadoopTokenResponse](ctx, c, read, apiconnect.AccessServiceGetHadoopTokenProcedure, &api.GetHadoopTokenRequest{})
}

// AdminHadoopToken is HadoopToken with an admin's rights. Every job that is submitted with it gets them too.
func (c *Client) AdminHadoopToken(ctx context.Context) (*api.GetHadoopTokenResponse, error) {
	return call[api.GetHadoopTokenResponse](ctx, c, read, apiconnect.AccessServiceGetHadoopTokenProcedure, &api.GetHadoopTokenRequest{Admin: true})
}

// EndSessions logs this client's token out of the web UI, in every browser.
func (c *Client) EndSessions(ctx context.Context) error {
	_, err := call[api.EndSessionsResponse](ctx, c, change, apiconnect.AccessServiceEndSessionsProcedure, &api.EndSessionsRequest{})
	return err
}

// RevokeNode shuts a node's key out for good, and starts its tasks elsewhere.
func (c *Client) RevokeNode(ctx context.Context, request *api.RevokeNodeRequest) error {
	_, err := call[api.RevokeNodeResponse](ctx, c, change, apiconnect.AccessServiceRevokeNodeProcedure, request)
	return err
}
