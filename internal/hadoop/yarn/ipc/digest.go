package ipc

import (
	"crypto/md5"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
)

// The words of SASL DIGEST-MD5 (RFC 2831) as Hadoop uses it: a token's identifier and password, in base64, are the user's name and password.
const (
	methodToken     = "TOKEN"
	methodSimple    = "SIMPLE"
	mechanismDigest = "DIGEST-MD5"
	realm           = "default"
	firstUse        = "00000001"
)

func challenge(nonce string) []byte {
	return fmt.Appendf(nil, `realm="%s",nonce="%s",qop="auth",charset=utf-8,algorithm=md5-sess`, realm, nonce)
}

// digest is what both sides hash.
type digest struct {
	username, nonce, clientNonce, uri string
	password                          []byte
}

func (d digest) clientProof() string { return d.proof("AUTHENTICATE") }
func (d digest) serverProof() string { return "rspauth=" + d.proof("") }

func (d digest) proof(verb string) string {
	secret := md5.Sum([]byte(d.username + ":" + realm + ":" + base64.StdEncoding.EncodeToString(d.password)))
	return hexMD5(hexMD5(string(secret[:]), d.nonce, d.clientNonce), d.nonce, firstUse, d.clientNonce, "auth", hexMD5(verb, d.uri))
}

func hexMD5(parts ...string) string {
	sum := md5.Sum([]byte(strings.Join(parts, ":")))
	return hex.EncodeToString(sum[:])
}

// parseDirectives reads a list such as a=1,b="x\"y".
func parseDirectives(text string) (map[string]string, error) {
	directives := map[string]string{}
	for {
		text = strings.TrimLeft(text, ", \t\r\n")
		if text == "" {
			return directives, nil
		}
		name, rest, ok := strings.Cut(text, "=")
		if !ok {
			return nil, errors.New("a directive has no value")
		}
		name = strings.ToLower(strings.TrimSpace(name))
		if _, repeated := directives[name]; repeated {
			return nil, fmt.Errorf("the directive %.40q is repeated", name)
		}
		if quoted, isQuoted := strings.CutPrefix(rest, `"`); !isQuoted {
			directives[name], text, _ = strings.Cut(rest, ",")
		} else if directives[name], text, ok = cutQuoted(quoted); !ok {
			return nil, fmt.Errorf("the directive %.40q has no closing quote", name)
		}
	}
}

func cutQuoted(text string) (value, rest string, closed bool) {
	var out strings.Builder
	for i := 0; i < len(text); i++ {
		if text[i] == '"' {
			return out.String(), text[i+1:], true
		}
		if text[i] == '\\' && i+1 < len(text) {
			i++
		}
		out.WriteByte(text[i])
	}
	return "", "", false
}
