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
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
)

// sealedPrefix marks a sealed value. No variable can hold a NUL, so no user can write one.
const sealedPrefix = "\x00sealed:"

// Sealer does what needs the servers' seal key. A nil Sealer, as under --insecure, leaves environments as they are.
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

// Seal returns a user's environment with each value encrypted, and bound to that user and its name.
func (s *Sealer) Seal(user string, env map[string]string) map[string]string {
	if s == nil || len(env) == 0 {
		return env
	}
	sealed := make(map[string]string, len(env))
	for name, value := range env {
		nonce := make([]byte, s.cipher.NonceSize())
		rand.Read(nonce)
		sealed[name] = sealedPrefix + base64.RawStdEncoding.EncodeToString(s.cipher.Seal(nonce, nonce, []byte(value), []byte(user+"\x00"+name)))
	}
	return sealed
}

// Unseal undoes Seal. A value that this key did not seal stays sealed.
func (s *Sealer) Unseal(user string, env map[string]string) map[string]string {
	if s == nil || len(env) == 0 {
		return env
	}
	plain := make(map[string]string, len(env))
	for name, value := range env {
		plain[name] = value
		encoded, sealed := strings.CutPrefix(value, sealedPrefix)
		if data, err := base64.RawStdEncoding.DecodeString(encoded); sealed && err == nil && len(data) >= s.cipher.NonceSize() {
			if opened, err := s.cipher.Open(nil, data[:s.cipher.NonceSize()], data[s.cipher.NonceSize():], []byte(user+"\x00"+name)); err == nil {
				plain[name] = string(opened)
			}
		}
	}
	return plain
}

// SealSpec returns a spec with its secrets encrypted. It is a copy if there are any.
func (s *Sealer) SealSpec(user string, spec *api.JobSpec) *api.JobSpec {
	return withSecrets(spec, func(values map[string]string) map[string]string { return s.Seal(user, values) })
}

// UnsealSpec undoes SealSpec.
func (s *Sealer) UnsealSpec(user string, spec *api.JobSpec) *api.JobSpec {
	return withSecrets(spec, func(values map[string]string) map[string]string { return s.Unseal(user, values) })
}

func withSecrets(spec *api.JobSpec, change func(map[string]string) map[string]string) *api.JobSpec {
	if len(spec.Env) == 0 && spec.GetApplication() == nil {
		return spec
	}
	spec = proto.CloneOf(spec)
	spec.Env = change(spec.Env)
	if application := spec.GetApplication(); application != nil {
		spec.Kind = &api.JobSpec_Application{Application: withContext(application, change)}
	}
	return spec
}

func withContext(application *api.Application, change func(map[string]string) map[string]string) *api.Application {
	if application.GetYarnContext() == nil {
		return application
	}
	const name = "=context" // which no variable can have
	changed := change(map[string]string{name: string(application.GetYarnContext())})[name]
	return &api.Application{Master: &api.Application_YarnContext{YarnContext: []byte(changed)}, Type: application.Type, Tags: application.Tags}
}

// IsSealed reports whether a value of an environment is sealed.
func IsSealed(value string) bool { return strings.HasPrefix(value, sealedPrefix) }

// Ticket returns the credential with which a job's tasks fetch its map output. Nodes can check one, and make none.
func (s *Sealer) Ticket(jobID string) string {
	if s == nil {
		return ""
	}
	return jobID + "." + base64.RawURLEncoding.EncodeToString(ed25519.Sign(s.tickets, []byte(jobID)))
}

// TicketKey returns the public key that CheckTicket needs.
func (s *Sealer) TicketKey() []byte { return s.tickets.Public().(ed25519.PublicKey) }

// CheckTicket returns the ID of the job that a ticket is for, or "" if it is no good.
func CheckTicket(key []byte, ticket string) string {
	jobID, encoded, _ := strings.Cut(ticket, ".")
	signature, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || len(key) != ed25519.PublicKeySize || !ed25519.Verify(key, []byte(jobID), signature) {
		return ""
	}
	return jobID
}
