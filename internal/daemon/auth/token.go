// Package auth holds the parts of access control that need no state: the form of tokens, rights and the
// router that demands them, and what servers derive from their seal key.
package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"example.com/jobtracker/internal/base/textfile"
)

// A token is the prefix, a public ID, "_" and a secret, both in hex.
const (
	tokenPrefix = "jt_"
	idBytes     = 6
	secretBytes = 24
	tokenLength = len(tokenPrefix) + 2*idBytes + 1 + 2*secretBytes
)

// Token is a user's credential, secret included.
type Token string

// NewToken returns a random token.
func NewToken() Token {
	random := make([]byte, idBytes+secretBytes)
	rand.Read(random)
	return tokenFrom(random)
}

func tokenFrom(random []byte) Token {
	return Token(fmt.Sprintf("%s%x_%x", tokenPrefix, random[:idBytes], random[idBytes:][:secretBytes]))
}

// ID returns the part that is no secret, or "" if this is not a token.
func (t Token) ID() string {
	rest, ok := strings.CutPrefix(string(t), tokenPrefix)
	if !ok || len(t) != tokenLength || rest[2*idBytes] != '_' || strings.Trim(rest[:2*idBytes], "0123456789abcdef") != "" {
		return ""
	}
	return rest[:2*idBytes]
}

// IDOf takes an ID or a token, even a mistyped one, and returns no more than an ID.
func IDOf(text string) string {
	text = strings.TrimPrefix(strings.TrimSpace(text), tokenPrefix)
	id, _, _ := strings.Cut(text, "_")
	return strings.ToValidUTF8(id[:min(len(id), 2*idBytes+1)], "")
}

// Hash returns what servers keep of a token. The secret is random, so a slow hash would add nothing.
func (t Token) Hash() []byte {
	sum := sha256.Sum256([]byte(t))
	return sum[:]
}

// Bearer returns the credential in a request's Authorization header, or "".
func Bearer(header http.Header) string {
	scheme, credential, _ := strings.Cut(header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return textfile.String(strings.Trim(credential, " \t"))
}

// SetBearer puts a credential, if there is one, in the Authorization header.
func SetBearer(header http.Header, credential string) {
	if credential != "" {
		header.Set("Authorization", "Bearer "+credential)
	}
}

// FirstToken describes the admin token that servers know from their credentials, before they have any state.
type FirstToken struct {
	ID               string
	Hash             []byte
	Created, Expires time.Time
}

// Encode returns the one line that ParseFirstToken reads.
func (f FirstToken) Encode() []byte {
	return fmt.Appendf(nil, "%s %x %s %s\n", f.ID, f.Hash, f.Created.UTC().Format(time.RFC3339), f.Expires.UTC().Format(time.RFC3339))
}

// ParseFirstToken undoes Encode.
func ParseFirstToken(text []byte) (f FirstToken, err error) {
	if fields := strings.Fields(string(text)); len(fields) == 4 {
		var errs [3]error
		f.ID = fields[0]
		f.Hash, errs[0] = hex.DecodeString(fields[1])
		f.Created, errs[1] = time.Parse(time.RFC3339, fields[2])
		f.Expires, errs[2] = time.Parse(time.RFC3339, fields[3])
		if errors.Join(errs[:]...) == nil && len(f.Hash) == sha256.Size {
			return f, nil
		}
	}
	return FirstToken{}, errors.New("it is not a token's ID, hash and two times; 'jobtracker credentials admin-token' writes a new one")
}

const (
	headerSession      = "Jobtracker-Session"
	headerWithoutAdmin = "Jobtracker-Without-Admin"
)

// Narrowing travels beside a token for which something weaker was shown, such as a cookie.
// It can only take rights away, so it needs no proof.
type Narrowing struct {
	// Session is the mark of a web session, which ends before its token does.
	Session string
	// WithoutAdmin makes an admin's token a user's.
	WithoutAdmin bool
}

// NarrowingOf undoes Set.
func NarrowingOf(header http.Header) Narrowing {
	return Narrowing{Session: header.Get(headerSession), WithoutAdmin: header.Get(headerWithoutAdmin) != ""}
}

// Set puts it in a request's headers.
func (n Narrowing) Set(header http.Header) {
	if n.Session != "" {
		header.Set(headerSession, n.Session)
	}
	if n.WithoutAdmin {
		header.Set(headerWithoutAdmin, "1")
	}
}
