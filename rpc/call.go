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
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/control/leader"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/membership"
	"example.com/jobtracker/rpc/admission"
	"example.com/jobtracker/rpc/present"
)

const (
	minProtocol = 1
	// anonymous is the user of a call that names none.
	anonymous    = "anonymous"
	maxNameBytes = 128
	maxGroups    = 256
	// headerForwarded marks a call that one server has passed on. It is never passed on again, so there are no loops.
	headerForwarded = "Jobtracker-Forwarded"
	// headerMember is the role and ID of the member for whom a server forwards a call.
	headerMember = "Jobtracker-Member"
)

// call is all that a server knows of one request. Each step of its way fills in a part.
type call struct {
	*Service
	// The guard sets these.
	principal principal
	writer    http.ResponseWriter
	// Admission sets seat, unless the class is unlimited.
	seat *admission.Seat
	// readHeaders sets these. A forwarded call comes from another server, and goes no further.
	caller    *statepb.Caller
	requestID string
	forwarded bool
	// term is nil on a server that does not lead, which answers only local and stale calls.
	term *leader.Term
}

type callKey struct{}

// callOf returns nil on an open route, which has no guard.
func callOf(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

// ownCall is for what this server asks of others on its own behalf.
func (s *Service) ownCall() *call { return &call{Service: s, caller: &statepb.Caller{}} }

// commit proposes a command for the caller, within their shares. The state machine's refusal is an error too.
func (c *call) commit(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
	command.Caller, command.RequestId = c.caller, c.requestID
	if c.principal.member.Role == "" {
		claim, refusal := c.Quota.Admit(command)
		if refusal != nil {
			return nil, apiError{refusal}
		}
		defer claim.Release()
	}
	result, err := c.term.Commit(ctx, command)
	if err == nil && result.Error != nil {
		return nil, apiError{result.Error}
	}
	return result, err
}

// readHeaders checks the protocol's version, and notes the request ID and who is calling.
func (c *call) readHeaders(header http.Header) error {
	if stated := header.Get(api.HeaderProtocol); stated != "" {
		if version, err := strconv.Atoi(stated); err != nil || version < minProtocol || version > api.ProtocolVersion {
			return fail(api.Error_VERSION_MISMATCH, "Protocol jobtracker.v1 version mismatch. (client = %.16s, server = %d); upgrade the older of the two", stated, api.ProtocolVersion)
		}
	}
	c.requestID, c.forwarded = header.Get(api.HeaderRequestID), header.Get(headerForwarded) != ""
	if c.secure() {
		c.caller = &statepb.Caller{User: c.principal.name(), Groups: c.principal.info.GetGroups(), Admin: c.principal.has(auth.Admin)}
	} else {
		c.caller = namedCaller(header)
	}
	if !c.secure() && !plainName(c.caller.User) || !plainName(c.requestID) {
		return fail(api.Error_INVALID, "a user name or request ID is at most %d bytes of plain text", maxNameBytes)
	}
	return nil
}

// writeHeaders gives another server what it must know of this call. It passes on a user's token itself,
// so that the leader checks it against its own state.
func (c *call) writeHeaders(header http.Header) {
	header.Set(headerForwarded, cmp.Or(c.principal.from, "1"))
	if c.requestID != "" {
		header.Set(api.HeaderRequestID, c.requestID)
	}
	if !c.secure() {
		header.Set(api.HeaderUser, c.caller.User)
		if len(c.caller.Groups) > 0 {
			header.Set(api.HeaderGroups, strings.Join(c.caller.Groups, ","))
		}
		return
	}
	auth.SetBearer(header, string(c.principal.token))
	c.principal.narrowing.Set(header)
	if c.principal.member.Role != "" {
		header.Set(headerMember, c.principal.name())
	}
}

// namedCaller takes a caller at its word, as --insecure does.
func namedCaller(header http.Header) *statepb.Caller {
	caller := &statepb.Caller{User: cmp.Or(header.Get(api.HeaderUser), anonymous), Unverified: true}
	for _, group := range units.List(header.Get(api.HeaderGroups)) {
		if plainName(group) && len(caller.Groups) < maxGroups {
			caller.Groups = append(caller.Groups, group)
		}
	}
	return caller
}

func plainName(text string) bool {
	return len(text) <= maxNameBytes && utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// presenter presents the latest state that this server has.
func (c *call) presenter() *present.Presenter {
	p := &present.Presenter{View: c.Machine.View(), Soft: followerState{c.Service}, BaseURL: cmp.Or(c.WebURL, c.Transport.URL(c.Transport.Addr()))}
	if c.secure() {
		p.Reader, p.Sealer = c.caller, c.sealer()
	}
	if c.term != nil {
		p.Soft = c.term
	}
	return p
}

// followerState stands in for what a leader keeps in memory, in stale reads.
type followerState struct{ *Service }

func (f followerState) Now() int64                                        { return f.Machine.View().Meta().Clock }
func (f followerState) Overgrown() map[string]string                      { return nil }
func (f followerState) Progress(string, fsm.AttemptKey) (float64, string) { return 0, "" }
func (f followerState) Connected(nodeID string) bool {
	return f.Member(nodeID).State == membership.Alive
}
