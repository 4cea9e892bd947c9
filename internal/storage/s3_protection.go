package storage

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"

	"example.com/jobtracker/internal/storage/hadoopconf"
)

const (
	algorithmSetting = "encryption.algorithm"
	keySetting       = "encryption.key"
	contextSetting   = "encryption.context"
	aclSetting       = "acl.default"
	classSetting     = "create.storage.class"
	headerSettings   = "create.header."
)

// s3Protection is how a bucket's objects are encrypted and who may read them. As an encrypt.ServerSide it
// gives all the headers of a new object, since that is the library's one way to add any to every kind of write.
type s3Protection struct {
	header      http.Header
	customerKey encrypt.ServerSide // for SSE-C, whose every read and part needs it too
	// unwritable is why nothing may be written, although objects can be read.
	unwritable error
}

func (p s3Protection) Marshal(h http.Header) { maps.Copy(h, p.header) }

func (p s3Protection) Type() encrypt.Type {
	if p.customerKey != nil {
		return encrypt.SSEC
	}
	return encrypt.KMS
}

func (c *Client) s3Protection(s s3aSettings) (s3Protection, error) {
	p := s3Protection{header: http.Header{}}
	algorithm := func(conf hadoopconf.Config) string { return s3aSettings{conf, s.bucket}.algorithm() }
	if err := c.checkFinal("fs.s3a."+algorithmSetting, algorithm); err != nil {
		return p, err
	}
	for _, name := range []string{keySetting, aclSetting} {
		get := func(conf hadoopconf.Config) string { return s3aSettings{conf, s.bucket}.get(name) }
		if err := c.checkFinal("fs.s3a."+name, get); err != nil {
			return p, err
		}
	}
	if required, err := s.isOn("accesspoint.required"); err != nil || required || s.get("accesspoint.arn") != "" {
		return p, cmp.Or(err, errors.New("fs.s3a.accesspoint.required and accesspoint.arn are not supported: unset them, and write the access point's alias as the bucket"))
	}
	for _, name := range s.under(headerSettings) {
		p.header.Set(strings.TrimPrefix(name, headerSettings), s.get(name))
	}
	if class := s.get(classSetting); class != "" {
		p.header.Set("X-Amz-Storage-Class", strings.ToUpper(class))
	}
	err := cmp.Or(p.setACL(s.get(aclSetting)), p.setEncryption(s))
	if c.NoGrants {
		p.keepPrivate()
	}
	return p, err
}

// keepPrivate takes back what the settings grant to anyone but the bucket's owner.
func (p *s3Protection) keepPrivate() {
	maps.DeleteFunc(p.header, func(name string, values []string) bool {
		return strings.HasPrefix(name, "X-Amz-Grant-") || name == "X-Amz-Acl" && !strings.HasPrefix(values[0], "bucket-owner-")
	})
}

func (p *s3Protection) setACL(name string) error {
	if name == "" {
		return nil
	}
	for _, acl := range []string{
		"private", "public-read", "public-read-write", "authenticated-read", "aws-exec-read", "log-delivery-write", "bucket-owner-read", "bucket-owner-full-control",
	} {
		if strings.EqualFold(name, acl) || strings.EqualFold(name, strings.ReplaceAll(acl, "-", "")) {
			p.header.Set("X-Amz-Acl", acl)
			return nil
		}
	}
	return fmt.Errorf("fs.s3a.acl.default is %.60q; write a canned ACL, such as Private or BucketOwnerFullControl", name)
}

func (p *s3Protection) setEncryption(s s3aSettings) error {
	algorithm, key := strings.ToUpper(s.algorithm()), s.get(keySetting)
	if !s.isOff("cse.enabled") {
		return errors.New("fs.s3.cse.enabled is not supported; only the server can encrypt, as with fs.s3.enableServerSideEncryption")
	}
	switch algorithm {
	case "":
		if key != "" {
			p.unwritable = errors.New("fs.s3a.encryption.key is set, and fs.s3a.encryption.algorithm is not: set it to SSE-KMS, DSSE-KMS or SSE-C")
		}
	case "AES256":
		p.header.Set(encrypt.SseGenericHeader, algorithm)
		if key != "" {
			return errors.New("fs.s3a.encryption.algorithm is AES256, which takes no fs.s3a.encryption.key")
		}
		return nil
	case "SSE-KMS", "DSSE-KMS":
		if err := p.setKMS(algorithm == "DSSE-KMS", key, s.get(contextSetting)); err != nil {
			return err
		}
	case "SSE-C":
		raw, err := base64.StdEncoding.DecodeString(key)
		if err == nil {
			p.customerKey, err = encrypt.NewSSEC(raw)
		}
		if err != nil {
			return errors.New("fs.s3a.encryption.algorithm is SSE-C, so fs.s3a.encryption.key must be 32 bytes in base64")
		}
		p.customerKey.Marshal(p.header)
	default:
		return fmt.Errorf("fs.s3a.encryption.algorithm is %.20q, which is not supported; only the server can encrypt, with AES256, SSE-KMS, DSSE-KMS or SSE-C", algorithm)
	}
	if keystore := cmp.Or(s.get("security.credential.provider.path"), s.conf.Get("hadoop.security.credential.provider.path")); key == "" && keystore != "" {
		p.unwritable = errors.New("a keystore (security.credential.provider.path) may say how to encrypt, and cannot be read here: " +
			"set fs.s3a.encryption.algorithm and any fs.s3a.encryption.key or, if it holds neither, unset its path, as with -D hadoop.security.credential.provider.path=")
	}
	return nil
}

func (p *s3Protection) setKMS(dualLayer bool, key, context string) error {
	p.header.Set(encrypt.SseGenericHeader, "aws:kms")
	if dualLayer {
		p.header.Set(encrypt.SseGenericHeader, "aws:kms:dsse")
	}
	if isCustomerKey(key) { // it would be shown, as a key's name is
		return errors.New("fs.s3a.encryption.key looks like a key for SSE-C, and KMS needs a key's ID, ARN or alias")
	} else if key != "" {
		p.header.Set(encrypt.SseKmsKeyID, key)
	}
	if context == "" {
		return nil
	}
	pairs := map[string]string{}
	for pair := range strings.SplitSeq(context, ",") {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return errors.New("fs.s3a.encryption.context must read NAME=VALUE,NAME=VALUE")
		}
		pairs[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	text, err := json.Marshal(pairs)
	p.header.Set(encrypt.SseEncryptionContext, base64.StdEncoding.EncodeToString(text))
	return err
}

func isCustomerKey(value string) bool {
	raw, err := base64.StdEncoding.DecodeString(strings.TrimSpace(value))
	return err == nil && len(raw) == 32
}

// forCopyOf keeps an object's own encryption where a copy would otherwise get a weaker one, or another KMS key.
func (p s3Protection) forCopyOf(source minio.ObjectInfo) s3Protection {
	algorithm, key := source.Metadata.Get(encrypt.SseGenericHeader), source.Metadata.Get(encrypt.SseKmsKeyID)
	if algorithm == "" || key == "" && p.encrypts() {
		return p
	}
	p.header = p.header.Clone()
	p.header.Set(encrypt.SseGenericHeader, algorithm)
	if key != "" {
		p.header.Set(encrypt.SseKmsKeyID, key)
	}
	return p
}

func (p s3Protection) encrypts() bool {
	return p.customerKey != nil || p.header.Get(encrypt.SseGenericHeader) != ""
}

// confirmEncrypted looks at the first object that is written, since some servers ignore headers that they
// do not know. It removes an object that was stored in the clear.
func (s *s3Store) confirmEncrypted(ctx context.Context, key string) error {
	if !s.protection.encrypts() || s.encryptionConfirmed.Load() {
		return nil
	}
	object, err := s.head(ctx, key)
	if errors.Is(err, fs.ErrPermission) {
		return nil // a drop box cannot be looked into
	} else if err != nil {
		return err
	}
	if object.Metadata.Get(encrypt.SseGenericHeader)+object.Metadata.Get(encrypt.SseCustomerAlgorithm) == "" {
		return errors.Join(errors.New("the server ignores fs.s3a.encryption.algorithm, and stores objects unencrypted"), s.deleteKey(ctx, key))
	}
	s.encryptionConfirmed.Store(true)
	return nil
}

// checkReadable refuses an object whose bytes are those of a client's own encryption.
func checkReadable(object minio.ObjectInfo) error {
	for _, name := range []string{"X-Amz-Key", "X-Amz-Key-V2", "X-Amz-3"} {
		if object.Metadata.Get("X-Amz-Meta-"+name) != "" {
			return errors.New("it was encrypted by its writer (CSE), and only server-side encryption is supported")
		}
	}
	return nil
}
