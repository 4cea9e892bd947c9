package rpc

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/statepb"
)

const (
	minProtocol = 1
	// anonymous is the user of a call that names none.
	anonymous    = "anonymous"
	maxNameBytes = 128
	maxGroups    = 256
)

func plainName(text string) bool {
	return len(text) <= maxNameBytes && utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// newCall checks a request's protocol version and finds out who is calling.
func (s *Service) newCall(header http.Header) (*call, error) {
	if stated := header.Get(api.HeaderProtocol); stated != "" {
		if version, err := strconv.Atoi(stated); err != nil || version < minProtocol || version > api.ProtocolVersion {
			return nil, fail(api.Error_VERSION_MISMATCH, "Protocol jobtracker.v1 version mismatch. (client = %.16s, server = %d); upgrade the older of the two", stated, api.ProtocolVersion)
		}
	}
	caller := &statepb.Caller{User: cmp.Or(header.Get(api.HeaderUser), anonymous), Unverified: true}
	for group := range strings.SplitSeq(header.Get(api.HeaderGroups), ",") {
		if group = strings.TrimSpace(group); group != "" && plainName(group) && len(caller.Groups) < maxGroups {
			caller.Groups = append(caller.Groups, group)
		}
	}
	requestID := header.Get(api.HeaderRequestID)
	if !plainName(caller.User) || !plainName(requestID) {
		return nil, fail(api.Error_INVALID, "a user name or request ID is at most %d bytes of plain text", maxNameBytes)
	}
	return &call{Service: s, caller: caller, requestID: requestID, forwarded: header.Get(headerForwarded) != ""}, nil
}

func stampCaller(header http.Header, caller *statepb.Caller) {
	header.Set(api.HeaderUser, caller.User)
	if len(caller.Groups) > 0 {
		header.Set(api.HeaderGroups, strings.Join(caller.Groups, ","))
	}
}
