package auth

import (
	"crypto/subtle"
	"encoding/base64"
	"strings"
)

const passPrefix = "jtp_"

// PassKind says what a pass stands for.
type PassKind byte

// The kinds of pass, by their subject.
const (
	// MasterPass is for the attempt of an application's master with this ID.
	MasterPass PassKind = 'm'
	// TokenPass is for the token with this ID, whose holder has proved it in another protocol.
	TokenPass PassKind = 't'
	// UserPass is for a user whose stated name the operator has chosen to trust.
	UserPass PassKind = 'u'
)

// insecure stands in for the seal key under --insecure, where other protocols need keys all the same.
// Only Digest is asked of it, so it spares every start of the program the keys that NewSealer derives.
var insecure = &Sealer{key: []byte("no secret")}

// Secret is Digest, but works under --insecure too, where it keeps nothing secret.
func (s *Sealer) Secret(purpose string, parts ...string) []byte {
	if s == nil {
		s = insecure
	}
	return s.Digest(purpose, parts...)
}

// NodeSecret returns the key that the servers share with one node.
func (s *Sealer) NodeSecret(nodeID string) []byte { return s.Secret("node", nodeID) }

// Pass returns a bearer credential that only servers can make or check. It has no life of its own: it is good while its subject is.
func (s *Sealer) Pass(kind PassKind, subject string) string {
	encode := base64.RawURLEncoding.EncodeToString
	claim := string(kind) + subject
	return passPrefix + encode([]byte(claim)) + "." + encode(s.Secret("pass", claim))
}

// IsPass tells a pass from a token, by its form alone.
func IsPass(credential string) bool { return strings.HasPrefix(credential, passPrefix) }

// CheckPass returns what a pass stands for, or no kind if it is no good.
func (s *Sealer) CheckPass(pass string) (kind PassKind, subject string) {
	encoded, _, _ := strings.Cut(strings.TrimPrefix(pass, passPrefix), ".")
	claim, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || len(claim) == 0 || subtle.ConstantTimeCompare([]byte(pass), []byte(s.Pass(PassKind(claim[0]), string(claim[1:])))) != 1 {
		return 0, ""
	}
	return PassKind(claim[0]), string(claim[1:])
}
