package rpc

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	minProtocol = 1
	// anonymous is the user of a call that names none.
	anonymous    = "anonymous"
	maxNameBytes = 128
	maxGroups    = 256
	// headerMember is the role and ID of the member for whom a server forwards a call.
	headerMember = "Jobtracker-Member"
)

// principal is whom a request's credential stands for. Under --insecure it is zero.
type principal struct {
	// token is the bearer credential, a token or a pass. A member has none.
	token auth.Token
	// One of these three is set: a user's token, a member, or the attempt of an application's master.
	info   *api.Token
	member pki.Peer
	master string
	// narrowing is of a user's token. Its role in info is narrowed already.
	narrowing auth.Narrowing
	// from is the caller's address.
	from string
}

type principalKey struct{}

func (p principal) rights() auth.Right {
	switch {
	case p.info.GetRole() == api.Token_ADMIN:
		return auth.Read | auth.Submit | auth.Admin
	case p.info.GetRole() == api.Token_USER:
		return auth.Read | auth.Submit
	case p.info.GetRole() == api.Token_VIEWER:
		return auth.Read
	case p.master != "":
		return auth.Master
	case p.member.Role == pki.Server:
		return auth.Server
	case p.member.Role == pki.Node:
		return auth.Node
	case p.member.Role == pki.Enrolment:
		return auth.Enrol
	}
	return 0
}

// name has a space in it unless it is a user's, so no member is ever taken for a user.
func (p principal) name() string {
	if p.info != nil {
		return p.info.User
	} else if p.master != "" {
		return "master " + p.master
	}
	return string(p.member.Role) + " " + p.member.ID
}

func plainName(text string) bool {
	return len(text) <= maxNameBytes && utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// newCall checks the protocol version of a request that the guard has let in, and notes who is calling.
func (s *Service) newCall(ctx context.Context, header http.Header) (*call, error) {
	if stated := header.Get(api.HeaderProtocol); stated != "" {
		if version, err := strconv.Atoi(stated); err != nil || version < minProtocol || version > api.ProtocolVersion {
			return nil, fail(api.Error_VERSION_MISMATCH, "Protocol jobtracker.v1 version mismatch. (client = %.16s, server = %d); upgrade the older of the two", stated, api.ProtocolVersion)
		}
	}
	c := &call{Service: s, requestID: header.Get(api.HeaderRequestID), forwarded: header.Get(headerForwarded) != ""}
	if s.secure() {
		c.principal = ctx.Value(principalKey{}).(principal)
		c.caller = &statepb.Caller{User: c.principal.name(), Groups: c.principal.info.GetGroups(), Admin: c.principal.rights()&auth.Admin != 0}
	} else {
		c.caller = namedCaller(header)
	}
	if !s.secure() && !plainName(c.caller.User) || !plainName(c.requestID) {
		return nil, fail(api.Error_INVALID, "a user name or request ID is at most %d bytes of plain text", maxNameBytes)
	}
	return c, nil
}

// namedCaller takes a caller at its word, as --insecure does.
func namedCaller(header http.Header) *statepb.Caller {
	caller := &statepb.Caller{User: cmp.Or(header.Get(api.HeaderUser), anonymous), Unverified: true}
	for group := range strings.SplitSeq(header.Get(api.HeaderGroups), ",") {
		if group = strings.TrimSpace(group); group != "" && plainName(group) && len(caller.Groups) < maxGroups {
			caller.Groups = append(caller.Groups, group)
		}
	}
	return caller
}

// ownCall is for what this server asks of others on its own behalf.
func (s *Service) ownCall() *call { return &call{Service: s, caller: &statepb.Caller{}} }

// stampCaller passes on a user's token itself, so that the leader judges it by its own state.
func (c *call) stampCaller(header http.Header) {
	if !c.secure() {
		header.Set(api.HeaderUser, c.caller.User)
		if len(c.caller.Groups) > 0 {
			header.Set(api.HeaderGroups, strings.Join(c.caller.Groups, ","))
		}
		return
	}
	auth.SetBearer(header, string(c.principal.token))
	c.principal.narrowing.Set(header)
	header.Set(headerForwarded, cmp.Or(c.principal.from, "1"))
	if c.principal.member.Role != "" {
		header.Set(headerMember, c.principal.name())
	}
}
