package auth

import (
	"crypto/ed25519"
	"crypto/subtle"
	"encoding/base64"
	"strings"
)

// There are two forms of ticket. A job's is signed, so that nodes can check it. A caller's is for servers alone.

// These are part of the bytes of a caller's ticket, which servers of every release must agree on.
const (
	callerTicketPrefix  = "jtp_"
	callerTicketPurpose = "pass"
)

// TicketKind says what a caller's ticket stands for.
type TicketKind byte

// The kinds of ticket, by their subject.
const (
	// MasterTicket is for the attempt of an application's master with this ID.
	MasterTicket TicketKind = 'm'
	// TokenTicket is for the token with this ID, whose holder has proved it in another protocol.
	TokenTicket TicketKind = 't'
	// UserTicket is for a user whose stated name the operator has chosen to trust.
	UserTicket TicketKind = 'u'
)

// CallerTicket returns a bearer credential that only servers can make or check. It has no life of its own: it is good while its subject is.
func (s *Sealer) CallerTicket(kind TicketKind, subject string) string {
	encode := base64.RawURLEncoding.EncodeToString
	claim := string(kind) + subject
	return callerTicketPrefix + encode([]byte(claim)) + "." + encode(s.Secret(callerTicketPurpose, claim))
}

// IsCallerTicket tells a caller's ticket from a token, by its form alone.
func IsCallerTicket(credential string) bool { return strings.HasPrefix(credential, callerTicketPrefix) }

// CheckCallerTicket returns what a ticket stands for, or no kind if it is no good.
func (s *Sealer) CheckCallerTicket(ticket string) (kind TicketKind, subject string) {
	encoded, _, _ := strings.Cut(strings.TrimPrefix(ticket, callerTicketPrefix), ".")
	claim, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || len(claim) == 0 || subtle.ConstantTimeCompare([]byte(ticket), []byte(s.CallerTicket(TicketKind(claim[0]), string(claim[1:])))) != 1 {
		return 0, ""
	}
	return TicketKind(claim[0]), string(claim[1:])
}

// JobTicket returns the credential with which a job's tasks fetch its map output. Nodes can check one, and make none.
func (s *Sealer) JobTicket(jobID string) string {
	if s == nil {
		return ""
	}
	return jobID + "." + base64.RawURLEncoding.EncodeToString(ed25519.Sign(s.tickets, []byte(jobID)))
}

// JobTicketKey returns the public key that CheckJobTicket needs.
func (s *Sealer) JobTicketKey() []byte { return s.tickets.Public().(ed25519.PublicKey) }

// CheckJobTicket returns the ID of the job that a ticket is for, or "" if it is no good.
func CheckJobTicket(key []byte, ticket string) string {
	jobID, encoded, _ := strings.Cut(ticket, ".")
	signature, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || len(key) != ed25519.PublicKeySize || !ed25519.Verify(key, []byte(jobID), signature) {
		return ""
	}
	return jobID
}
