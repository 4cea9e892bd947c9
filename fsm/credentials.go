package fsm

import (
	"bytes"
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	maxTokens   = 50_000
	maxNodeKeys = 50_000
	// credentialRetention is how long a credential's record outlasts its expiry, for review and against wrong clocks.
	credentialRetention = 30 * 24 * time.Hour
	nodeCertificateLife = 90 * 24 * time.Hour
)

// Token returns a token's record by its ID, or nil.
func (v *View) Token(id string) *statepb.Token { return v.tokens.get(id) }

// Tokens yields the tokens by ID, revoked ones too. The first admin token is among them only once it is revoked or has logged out.
func (v *View) Tokens() iter.Seq[*statepb.Token] { return v.tokens.span("", always) }

// NodeRevoked reports whether a node's ID is shut out.
func (v *View) NodeRevoked(id string) bool { return v.nodeKeys.get(id).GetRevoked() }

// NodeNeedsFile reports whether a file belongs to a job with a live attempt on a node.
func (v *View) NodeNeedsFile(nodeID, sha256 string) bool {
	for key := range v.LiveOnNode(nodeID) {
		spec := v.jobs.get(key.Job).Profile.Spec
		if spec.GetArray().GetLines().GetSha256() == sha256 || slices.ContainsFunc(spec.Files, func(f *api.File) bool { return f.Sha256 == sha256 }) {
			return true
		}
	}
	return false
}

// mayForget reports whether a credential's record can go. The wall clock alone must not decide,
// or a leader whose clock is years ahead would delete every token.
func (t *txn) mayForget(endMicros int64, forgetAt millis) bool {
	return endMicros < t.meta.WallMicros-credentialRetention.Microseconds() && forgetAt <= t.meta.Clock
}

// forgetAfter returns when, on the replicated clock, the record of a credential with some life left may go.
func (t *txn) forgetAfter(life time.Duration) millis {
	if t.atVersion1() {
		return 0
	}
	return t.meta.Clock + max(life, 0).Milliseconds() + credentialRetention.Milliseconds()
}

func lifeOf(token *statepb.Token) time.Duration {
	if token.Info.RevokeTime != nil {
		return 0
	}
	return token.Info.ExpireTime.AsTime().Sub(token.Info.CreateTime.AsTime())
}

// startCredentialClocks counts the lives of all credentials from now.
func (t *txn) startCredentialClocks() {
	for _, token := range slices.Collect(t.Tokens()) {
		t.putToken(proto.CloneOf(token))
	}
	for _, key := range slices.Collect(t.nodeKeys.span("", always)) {
		key = proto.CloneOf(key)
		key.ForgetAt = t.forgetAfter(nodeCertificateLife)
		t.nodeKeys.put(key.NodeId, key)
	}
}

func (t *txn) putToken(token *statepb.Token) {
	token.ForgetAt = t.forgetAfter(lifeOf(token))
	t.tokens.put(token.Info.Id, token)
}

// changeableToken returns a copy of a token's record, or nil. The first admin token has none until something happens to it.
func (t *txn) changeableToken(named *statepb.Token) *statepb.Token {
	token := t.tokens.get(named.GetInfo().GetId())
	if token == nil && named.GetFirst() && named.Info != nil {
		token = named
	}
	return proto.CloneOf(token)
}

func (t *txn) endSessions(named *statepb.Token) {
	if token := t.changeableToken(named); token != nil {
		token.Logouts++
		t.tokens.put(token.Info.Id, token)
	}
}

func (t *txn) createToken(token *statepb.Token) *api.Error {
	id := token.Info.GetId()
	if id == "" || t.tokens.get(id) != nil {
		return refuse(api.Error_CONFLICT, sentence.TokenExists, id)
	}
	for _, old := range slices.Collect(t.Tokens()) {
		if ended := cmp.Or(old.Info.RevokeTime, old.Info.ExpireTime); !old.First && t.mayForget(ended.AsTime().UnixMicro(), old.ForgetAt) {
			t.tokens.delete(old.Info.Id)
		}
	}
	if t.tokens.len() >= maxTokens {
		return refuse(api.Error_LIMIT_REACHED, sentence.TooManyTokens, maxTokens)
	}
	t.putToken(token)
	t.resumeForToken(token.Info)
	return nil
}

func (t *txn) revokeTokens(r *statepb.RevokeTokens) {
	var users []string
	for _, named := range r.Tokens {
		if token := t.changeableToken(named); token != nil && token.Info.RevokeTime == nil {
			token.Info.RevokeTime = timestamppb.New(time.UnixMicro(t.meta.WallMicros))
			t.putToken(token)
			users = append(users, token.Info.User)
		}
	}
	if t.atVersion1() {
		return
	}
	slices.Sort(users)
	for _, user := range slices.Compact(users) {
		t.releaseIfNoTokenLeft(user)
		t.pauseForWantOfTokens(user, r)
	}
}

// releaseIfNoTokenLeft frees the leases and reserved IDs of a user who has no token left to use them with.
func (t *txn) releaseIfNoTokenLeft(user string) {
	for token := range t.Tokens() {
		if token.Info.User == user && token.Info.RevokeTime == nil {
			return
		}
	}
	t.dropLeases(user)
	for _, r := range slices.Collect(t.reservedIDs.values()) {
		if r.User == user {
			t.dropReservedID(r.Job)
		}
	}
}

// RevokedNode is the refusal that a revoked node gets.
func RevokedNode(id string) *api.Error {
	return refuse(api.Error_DENIED, sentence.NodeIsRevoked, id)
}

func (t *txn) enrolNode(key *statepb.NodeKey) *api.Error {
	switch known := t.nodeKeys.get(key.NodeId); {
	case known.GetRevoked():
		return RevokedNode(key.NodeId)
	case known != nil && !bytes.Equal(known.PublicKeySha256, key.PublicKeySha256):
		return refuse(api.Error_CONFLICT, sentence.NodeHasAnotherKey, key.NodeId)
	case known == nil:
		for _, old := range slices.Collect(t.nodeKeys.span("", always)) {
			if !old.Revoked && t.mayForget(old.ExpireMicros, old.ForgetAt) && t.nodes.get(old.NodeId) == nil {
				t.nodeKeys.delete(old.NodeId)
			}
		}
		if t.nodeKeys.len() >= maxNodeKeys {
			return refuse(api.Error_LIMIT_REACHED, sentence.TooManyNodeKeys, maxNodeKeys)
		}
	}
	key.ForgetAt = t.forgetAfter(nodeCertificateLife)
	t.nodeKeys.put(key.NodeId, key)
	return nil
}

// revokeNode shuts out every key that has had a name, and takes the node out of the ledger.
func (t *txn) revokeNode(r *api.RevokeNodeRequest) *api.Error {
	prefix := r.Name + "@"
	ids := slices.Collect(t.nodeKeys.keys(prefix, func(id string) bool { return strings.HasPrefix(id, prefix) }))
	node, missing := t.findNode(r.Name)
	if missing != nil && len(ids) == 0 {
		return missing
	}
	if node != nil {
		ids = append(ids, node.Info.Id)
		t.touchNode(node.Info.Id)
		t.writeOff(node.Info.Id, fmt.Sprintf(sentence.NodeWasRevoked, r.Name))
		t.forgetNode(node.Info.Id)
	}
	for _, id := range ids {
		t.nodeKeys.put(id, &statepb.NodeKey{NodeId: id, Revoked: true})
	}
	return nil
}
