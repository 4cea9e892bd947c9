package hadoopio

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

// The kinds of token. A client picks its token for a connection by kind and service.
const (
	KindAMRM       = "YARN_AM_RM_TOKEN"
	KindNM         = "NMToken"
	KindContainer  = "ContainerToken"
	KindDelegation = "RM_DELEGATION_TOKEN"
)

const (
	tokenFileMagic = "HDTS"
	formatWritable = 0
	formatProtobuf = 1
	// maxTokenFileBytes bounds the memory that the entries take once read.
	maxTokenFileBytes = 1 << 20
)

// NewToken fills every field, as Java demands.
func NewToken(kind, service string, identifier, password []byte) *yarnpb.Token {
	return &yarnpb.Token{Identifier: append([]byte{}, identifier...), Password: append([]byte{}, password...), Kind: &kind, Service: &service}
}

// Password is that of the token with this identifier, under a key.
func Password(identifier, key []byte) []byte {
	mac := hmac.New(sha1.New, key)
	mac.Write(identifier)
	return mac.Sum(nil)
}

// Mint makes a token whose password is Password.
func Mint(kind, service string, identifier proto.Message, key []byte) *yarnpb.Token {
	encoded, _ := proto.Marshal(identifier) // identifiers have no required fields
	return NewToken(kind, service, encoded, Password(encoded, key))
}

// ParseToken reads one token, as a launch context's service data holds it.
func ParseToken(data []byte) (*yarnpb.Token, error) {
	r := Reader{Rest: data}
	token := r.token()
	if r.Err != nil {
		return nil, fmt.Errorf("cannot read a token: %w", r.Err)
	}
	return token, nil
}

func (r *Reader) token() *yarnpb.Token {
	identifier, password, kind, service := r.Bytes(), r.Bytes(), r.Bytes(), r.Bytes()
	return NewToken(string(kind), string(service), identifier, password)
}

// AppendToken appends what ParseToken reads.
func AppendToken(b []byte, token *yarnpb.Token) []byte {
	for _, part := range [][]byte{token.GetIdentifier(), token.GetPassword(), []byte(token.GetKind()), []byte(token.GetService())} {
		b = AppendBytes(b, part)
	}
	return b
}

// ParseCredentials reads a token file, or a launch context's tokens, in either format. No bytes are no credentials.
func ParseCredentials(data []byte) (*yarnpb.Credentials, error) {
	credentials := &yarnpb.Credentials{}
	rest, ok := bytes.CutPrefix(data, []byte(tokenFileMagic))
	var err error
	switch {
	case len(data) == 0:
	case len(data) > maxTokenFileBytes:
		err = fmt.Errorf("%d bytes are over the limit of %d", len(data), maxTokenFileBytes)
	case !ok || len(rest) == 0:
		err = errors.New("they do not start with " + tokenFileMagic + " and a format")
	case rest[0] == formatWritable:
		err = readWritable(rest[1:], credentials)
	case rest[0] == formatProtobuf:
		if body, n := protowire.ConsumeBytes(rest[1:]); n < 0 {
			err = errShort
		} else {
			err = proto.Unmarshal(body, credentials)
		}
	default:
		err = fmt.Errorf("format %d is neither 0 nor 1", rest[0])
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read Hadoop credentials: %w", err)
	}
	return credentials, nil
}

func readWritable(data []byte, into *yarnpb.Credentials) error {
	r := Reader{Rest: data}
	for n := r.VLong(); n > 0 && r.Err == nil; n-- {
		into.Tokens = append(into.Tokens, &yarnpb.CredentialsKV{Alias: new(string(r.Bytes())), Token: r.token()})
	}
	for n := r.VLong(); n > 0 && r.Err == nil; n-- {
		into.Secrets = append(into.Secrets, &yarnpb.CredentialsKV{Alias: new(string(r.Bytes())), Secret: bytes.Clone(r.Bytes())})
	}
	return r.Err
}

// FormatCredentials writes a token file in format 0, which every Hadoop reads.
func FormatCredentials(credentials *yarnpb.Credentials) []byte {
	b := AppendVLong(append([]byte(tokenFileMagic), formatWritable), int64(len(credentials.GetTokens())))
	for _, entry := range credentials.GetTokens() {
		b = AppendToken(AppendBytes(b, []byte(entry.GetAlias())), entry.Token)
	}
	b = AppendVLong(b, int64(len(credentials.GetSecrets())))
	for _, entry := range credentials.GetSecrets() {
		b = AppendBytes(AppendBytes(b, []byte(entry.GetAlias())), entry.Secret)
	}
	return b
}
