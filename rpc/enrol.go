package rpc

import (
	"context"
	"crypto/sha256"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
)

var validNodeID = lazy.Regexp(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}@[a-z0-9]{12}$`)

func (c *call) enrol(ctx context.Context, r *wirepb.EnrolRequest) (*wirepb.EnrolResponse, error) {
	switch own := c.principal.member; {
	case !validNodeID().MatchString(r.NodeId):
		return nil, fail(api.Error_INVALID, "%.80q is not a node's ID", r.NodeId)
	case own.Role == pki.Node && own.ID != r.NodeId:
		return nil, notItself(own.ID, r.NodeId)
	}
	credentials := c.Credentials()
	certificate, expires, err := credentials.SignNode(r.NodeId, r.PublicKey)
	if err != nil {
		return nil, fail(api.Error_INVALID, "%v", err)
	}
	sum := sha256.Sum256(r.PublicKey)
	// The command is safe to repeat, and a remembered "yes" must not stand for another ID or key.
	c.requestID = ""
	key := &statepb.NodeKey{NodeId: r.NodeId, PublicKeySha256: sum[:], ExpireMicros: expires.UnixMicro()}
	if _, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_EnrolNode{EnrolNode: key}}); err != nil {
		return nil, err
	}
	return &wirepb.EnrolResponse{Certificate: certificate, Keys: nodeKeys(credentials)}, nil
}

func (c *call) getKeys(context.Context, *wirepb.GetKeysRequest) (*wirepb.GetKeysResponse, error) {
	return &wirepb.GetKeysResponse{Keys: nodeKeys(c.Credentials())}, nil
}

func nodeKeys(credentials *pki.ServerCredentials) *wirepb.Keys {
	return &wirepb.Keys{NodeCas: credentials.NodeCAs, Gossip: credentials.GossipKeys, Ticket: credentials.Sealer.JobTicketKey()}
}

func (c *call) revokeNode(ctx context.Context, r *api.RevokeNodeRequest) (*api.RevokeNodeResponse, error) {
	if _, err := c.commit(ctx, &statepb.Command{Kind: &statepb.Command_RevokeNode{RevokeNode: r}}); err != nil {
		return nil, err
	}
	c.awaitFollowers(ctx)
	return &api.RevokeNodeResponse{}, nil
}

func notItself(own, claimed string) error {
	return fail(api.Error_DENIED, "the certificate of node %s gives no right to act as %.80q", own, claimed)
}
