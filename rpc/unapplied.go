package rpc

import (
	"cmp"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/model/statepb"
)

// Unapplied holds what a server's log said of credentials, past its snapshot, when it started.
//
// Raft applies those entries only once a leader says that they are committed. Without a quorum, the server would
// meanwhile honour credentials that it knew to be revoked, and refuse tokens that it knew to be good. An entry that
// never commits does no harm here: an admin did ask for the revocation, and nobody was given the token.
//
// Its zero value is empty. Fill it with Note before the server answers calls.
type Unapplied struct {
	tokens map[string]unappliedToken
	// revokedNodes gives, for a name, the index of its revocation.
	revokedNodes map[string]uint64
}

// unappliedToken is a token's record as it will be once the entry at index is applied.
type unappliedToken struct {
	*statepb.Token
	index uint64
}

// Note reads a log entry. Entries must come in order.
func (u *Unapplied) Note(index uint64, entry []byte) {
	if u.tokens == nil {
		u.tokens, u.revokedNodes = map[string]unappliedToken{}, map[string]uint64{}
	}
	commands, _ := fsm.CommandsOf(entry) // Applying it will report what is wrong with it.
	for _, command := range commands {
		switch c := command.Kind.(type) {
		case *statepb.Command_CreateToken:
			u.noteToken(index, c.CreateToken)
		case *statepb.Command_RevokeTokens:
			for _, token := range c.RevokeTokens.Tokens {
				u.noteToken(index, token).Info.RevokeTime = timestamppb.Now()
			}
		case *statepb.Command_EndSessions:
			record := u.noteToken(index, c.EndSessions.Token)
			record.Logouts = max(record.Logouts, c.EndSessions.Token.GetLogouts()+1)
		case *statepb.Command_RevokeNode:
			u.revokedNodes[c.RevokeNode.Name] = index
		}
	}
}

// noteToken returns the record to change. Every command about a token carries the whole of it.
func (u *Unapplied) noteToken(index uint64, carried *statepb.Token) *statepb.Token {
	id := carried.GetInfo().GetId()
	u.tokens[id] = unappliedToken{cmp.Or(u.tokens[id].Token, proto.CloneOf(carried)), index}
	return u.tokens[id].Token
}

// token returns the latest that is known of a token, or nil.
func (u *Unapplied) token(view *fsm.View, id string) *statepb.Token {
	applied := view.Token(id)
	if later := u.tokens[id]; later.index > view.Meta().Index && applied.GetInfo().GetRevokeTime() == nil {
		return later.Token
	}
	return applied
}

// mayBeRevoked cannot tell a revoked node from a later one that has taken its name.
func (u *Unapplied) mayBeRevoked(view *fsm.View, nodeID string) bool {
	return u.revokedNodes[datadir.NameOf(nodeID)] > view.Meta().Index
}
