package auth

import (
	"crypto/rand"
	"errors"
	"strings"
)

// What a task has written, or what may quote it, is sealed as a part of a text: the state machine puts words
// of its own around diagnostics, and copies them into those of the job.
const (
	textLabel  = "=text"
	textEnd    = "\x00"
	tailLabel  = "=tail"
	pieceLabel = "=piece"
)

// SealText seals a user's text so that it can be found, and opened, within any other.
func (s *Sealer) SealText(user, text string) string {
	if s == nil || text == "" {
		return text
	}
	return s.seal(user, textLabel, text) + textEnd
}

// UnsealText opens the parts of a text that were sealed for a user, and redacts any others.
func (s *Sealer) UnsealText(user, text string) string {
	return mapSealedParts(text, func(part string) string {
		if opened := s.unseal(user, textLabel, part); !isSealed(opened) {
			return opened
		}
		return Redacted
	})
}

// RedactText redacts every sealed part of a text.
func RedactText(text string) string {
	return mapSealedParts(text, func(string) string { return Redacted })
}

func mapSealedParts(text string, change func(part string) string) string {
	if !strings.Contains(text, sealedPrefix) {
		return text
	}
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, sealedPrefix)
		out.WriteString(before)
		if !found {
			return out.String()
		}
		var encoded string
		encoded, text, _ = strings.Cut(rest, textEnd)
		out.WriteString(change(sealedPrefix + encoded))
	}
}

// SealTail seals the end of a user's log.
func (s *Sealer) SealTail(user string, tail []byte) []byte {
	if len(tail) == 0 {
		return tail
	}
	return []byte(s.seal(user, tailLabel, string(tail)))
}

// UnsealTail undoes SealTail. It gives nothing of a tail that another key sealed.
func (s *Sealer) UnsealTail(user string, tail []byte) []byte {
	if opened := s.unseal(user, tailLabel, string(tail)); !isSealed(opened) {
		return []byte(opened)
	}
	return nil
}

// The first byte of a piece says how it is kept.
const (
	plainPiece byte = iota
	sealedPiece
)

// SealPiece returns a piece of a user's log, result or input as the store keeps it.
func (s *Sealer) SealPiece(user string, data []byte) []byte {
	if s == nil {
		return append([]byte{plainPiece}, data...)
	}
	head := make([]byte, 1+s.cipher.NonceSize(), 1+s.cipher.NonceSize()+len(data)+s.cipher.Overhead())
	head[0] = sealedPiece
	rand.Read(head[1:])
	return s.cipher.Seal(head, head[1:], data, []byte(user+"\x00"+pieceLabel))
}

// UnsealPiece undoes SealPiece, and appends the result to a slice.
func (s *Sealer) UnsealPiece(to []byte, user string, piece []byte) ([]byte, error) {
	if len(piece) > 0 && piece[0] == plainPiece {
		return append(to, piece[1:]...), nil
	}
	if s != nil && len(piece) > s.cipher.NonceSize() {
		nonce, sealed := piece[1:1+s.cipher.NonceSize()], piece[1+s.cipher.NonceSize():]
		if opened, err := s.cipher.Open(to, nonce, sealed, []byte(user+"\x00"+pieceLabel)); err == nil {
			return opened, nil
		}
	}
	return nil, ErrOtherKey
}

// ErrOtherKey means that what was sealed cannot be opened.
var ErrOtherKey = errors.New("it was sealed under another seal.key than the servers have")
