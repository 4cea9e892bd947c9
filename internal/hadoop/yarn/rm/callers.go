package rm

import (
	"context"
	"errors"
	"strings"
	"unicode"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/inprocess"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/model/ids"
)

const (
	// renewerPrefix, in a field that nobody else reads, leads the ID of the token that a Hadoop token stands for.
	renewerPrefix = "jobtracker-token-"
	// adminSequence, as its sequence number, marks one that keeps an admin's rights. The password covers both fields.
	adminSequence = 1
	maxUserBytes  = 128
)

// ClientToken returns the Hadoop token that stands for one of ours. Its password comes from the servers' key and not
// from the stored hash, which a backup would give away.
func ClientToken(sealer *auth.Sealer, token *api.Token, admin bool) *api.GetHadoopTokenResponse {
	identifier := &yarnpb.YARNDelegationTokenIdentifier{
		Owner: new(token.User), Renewer: new(renewerPrefix + token.Id),
		IssueDate: new(token.CreateTime.AsTime().UnixMilli()), MaxDate: new(token.ExpireTime.AsTime().UnixMilli()),
	}
	if admin {
		identifier.SequenceNumber = new(int32(adminSequence))
	}
	minted := hadoopio.Mint(hadoopio.KindDelegation, "", identifier, clientKey(sealer))
	return &api.GetHadoopTokenResponse{Identifier: minted.Identifier, Password: minted.Password}
}

func clientKey(sealer *auth.Sealer) []byte { return sealer.Secret("hadoop tokens") }

// holder is whom an identifier names: a master's attempt, or else a user's token.
type holder struct {
	isMaster      bool
	attempt       ids.Attempt
	user, tokenID string
	admin         bool
}

// holderOf tells the two kinds apart by their second field, which is a number in one and text in the other.
func holderOf(identifier []byte) (holder, error) {
	if amrm := (&yarnpb.AMRMTokenIdentifier{}); proto.Unmarshal(identifier, amrm) == nil && amrm.KeyId != nil {
		return holder{isMaster: true, attempt: hadoopio.AttemptOf(amrm.AppAttemptId).Native()}, nil
	}
	if delegation := (&yarnpb.YARNDelegationTokenIdentifier{}); proto.Unmarshal(identifier, delegation) == nil {
		if id, ours := strings.CutPrefix(delegation.GetRenewer(), renewerPrefix); ours {
			return holder{user: delegation.GetOwner(), tokenID: id, admin: delegation.GetSequenceNumber() == adminSequence}, nil
		}
	}
	return holder{}, errors.New("this token is not from jobtracker; `jobtracker yarn config` writes one")
}

// password needs no state, so a server that lags never takes a good token for a bad one. Each call checks that it still holds.
func (c Config) password(_ context.Context, identifier []byte) ([]byte, error) {
	who, err := holderOf(identifier)
	if err != nil {
		return nil, err
	}
	if who.isMaster {
		return hadoopio.Password(identifier, []byte(c.Sealer.CallerTicket(auth.MasterTicket, who.attempt.String()))), nil
	}
	return hadoopio.Password(identifier, clientKey(c.Sealer)), nil
}

func (c Config) userOf(identifier []byte) string {
	who, _ := holderOf(identifier) // It has been proved.
	if who.isMaster {
		return c.OwnerOf(who.attempt.Job)
	}
	return who.user
}

func (c Config) caller(from ipc.Caller, user string, kind auth.TicketKind, subject string) inprocess.Caller {
	caller := inprocess.Caller{API: c.API, From: from.Address, RequestID: from.RequestID, User: user}
	if c.Sealer != nil {
		caller.Credential = c.Sealer.CallerTicket(kind, subject)
	}
	return caller
}

func (c Config) client(from ipc.Caller) (Client, error) {
	if from.Identifier == nil {
		// A name with a space could pass for a member's or a master's.
		if from.User == "" || len(from.User) > maxUserBytes || strings.ContainsFunc(from.User, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
			return Client{}, ipc.Errorf(ipc.AccessControl, "%.64q cannot name a user; set HADOOP_USER_NAME to a plain name", from.User)
		}
		return Client{c.caller(from, from.User, auth.UserTicket, from.User)}, nil
	}
	who, err := holderOf(from.Identifier)
	if err != nil || who.isMaster {
		return Client{}, ipc.Errorf(ipc.AccessControl, "this call needs a user's token, and not an application master's")
	}
	// Hadoop's clients hand their token to every job, over a connection that is not encrypted.
	caller := c.caller(from, who.user, auth.TokenTicket, who.tokenID)
	caller.Narrowing.WithoutAdmin = !who.admin
	return Client{caller}, nil
}

func (c Config) master(from ipc.Caller) (master, error) {
	who, err := holderOf(from.Identifier)
	if err != nil || !who.isMaster {
		return master{}, ipc.Errorf(ipc.AccessControl, "this call is for an application's master, and needs the %s that it was started with", hadoopio.KindAMRM)
	}
	id := who.attempt.String()
	return master{c.caller(from, "master "+id, auth.MasterTicket, id), who.attempt, c.Sealer}, nil
}
