package auth

import (
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"strings"

	"golang.org/x/crypto/chacha20poly1305"
)

// sealedPrefix marks a sealed value. No variable can hold a NUL, so no user can write one.
const sealedPrefix = "\x00sealed:"

// Redacted stands in for what a reader may not see.
const Redacted = "(redacted)"

// Sealer does what needs the servers' seal key. A nil Sealer, as under --insecure, seals nothing.
type Sealer struct {
	key     []byte
	cipher  cipher.AEAD
	tickets ed25519.PrivateKey
}

// NewSealer derives a key for each use from the seal key.
func NewSealer(key []byte) *Sealer {
	s := &Sealer{key: key}
	// XChaCha20, since its random nonces are long enough for any number of values.
	s.cipher, _ = chacha20poly1305.NewX(s.Digest("environment key")) // Only a key of another size fails.
	s.tickets = ed25519.NewKeyFromSeed(s.Digest("ticket key"))
	return s
}

// Digest returns a hash that only servers can compute, so that it gives no way to test a guess at a secret in it.
func (s *Sealer) Digest(purpose string, parts ...string) []byte {
	mac := hmac.New(sha256.New, s.key)
	for _, part := range append([]string{purpose}, parts...) {
		mac.Write(append(binary.AppendUvarint(nil, uint64(len(part))), part...))
	}
	return mac.Sum(nil)
}

// DeriveToken returns the same token for the same parts, so that a repeated call gets the secret that the log never held.
func (s *Sealer) DeriveToken(parts ...string) Token { return tokenFrom(s.Digest("token", parts...)) }

// seal encrypts a value, and binds it to a user and a label.
func (s *Sealer) seal(user, label, value string) string {
	if s == nil {
		return value
	}
	nonce := make([]byte, s.cipher.NonceSize())
	rand.Read(nonce)
	return sealedPrefix + base64.RawStdEncoding.EncodeToString(s.cipher.Seal(nonce, nonce, []byte(value), []byte(user+"\x00"+label)))
}

// unseal undoes seal. It leaves a value as it is, unless this key sealed it for that user and label.
func (s *Sealer) unseal(user, label, value string) string {
	encoded, sealed := strings.CutPrefix(value, sealedPrefix)
	if s == nil || !sealed {
		return value
	}
	data, err := base64.RawStdEncoding.DecodeString(encoded)
	if err != nil || len(data) < s.cipher.NonceSize() {
		return value
	}
	opened, err := s.cipher.Open(nil, data[:s.cipher.NonceSize()], data[s.cipher.NonceSize():], []byte(user+"\x00"+label))
	if err != nil {
		return value
	}
	return string(opened)
}

func isSealed(value string) bool { return strings.HasPrefix(value, sealedPrefix) }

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
