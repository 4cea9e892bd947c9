package pki

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"example.com/jobtracker/internal/daemon/auth"
)

// ServerCredentials is one reading of a server's credentials folder. It never changes.
type ServerCredentials struct {
	*Identity
	// NodeCAs is in PEM, and begins with the authority that signs.
	NodeCAs []byte
	// GossipKeys begins with the key that encrypts.
	GossipKeys [][]byte
	Sealer     *auth.Sealer
	FirstToken auth.FirstToken

	signer authority
	read   files
}

// LoadServer reads a server's folder. If that is as it was for last, which may be nil, it returns last.
func LoadServer(dir string, last *ServerCredentials) (*ServerCredentials, error) {
	read, err := readFiles(dir, CAFile, certificateFile, KeyFile, nodeCAFile, nodeCAKeyFile, gossipFile, sealFile, adminHashFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; a server's --credentials is the folder DIR/%s that 'jobtracker init --dir DIR' writes", err, ServerDir)
	} else if err != nil {
		return nil, err
	}
	if last != nil && maps.EqualFunc(read, last.read, bytes.Equal) {
		return last, nil
	}
	bad := func(name string, err error) (*ServerCredentials, error) {
		return nil, fmt.Errorf("cannot use %s: %w", filepath.Join(dir, name), err)
	}
	if last != nil && !bytes.Equal(read[sealFile], last.read[sealFile]) {
		return bad(sealFile, errors.New("it has changed, and jobs' environments are sealed under the old one; put that back"))
	}
	c := &ServerCredentials{read: read}
	var trust Trust
	if trust.Cluster, err = ParsePool(read[CAFile]); err != nil {
		return bad(CAFile, err)
	}
	if trust.Nodes, err = ParsePool(read[nodeCAFile]); err != nil {
		return bad(nodeCAFile, err)
	}
	if c.Identity, err = newIdentity(read[certificateFile], read[KeyFile], trust, Server); err != nil {
		return bad(blame(err), fmt.Errorf("%w; 'jobtracker credentials renew' makes a new one", err))
	}
	if c.signer, err = openAuthority(read[nodeCAFile], read[nodeCAKeyFile]); err != nil {
		return bad(nodeCAKeyFile, err)
	}
	if c.signer.certificate.NotAfter.Before(c.Expires) {
		c.Expires = c.signer.certificate.NotAfter
	}
	c.NodeCAs = slices.Concat(encodeCertificate(c.signer.certificate.Raw), read[nodeCAFile])
	if c.GossipKeys, err = parseSecrets(read[gossipFile]); err != nil {
		return bad(gossipFile, err)
	}
	seal, err := parseSecrets(read[sealFile])
	if err != nil {
		return bad(sealFile, err)
	}
	c.Sealer = auth.NewSealer(seal[0])
	if c.FirstToken, err = auth.ParseFirstToken(read[adminHashFile]); err != nil {
		return bad(adminHashFile, err)
	}
	return c, nil
}

// Fingerprint is the same on servers whose folders are, and tells nothing of what is in them.
func (c *ServerCredentials) Fingerprint() string {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(c.read)) {
		hash.Write(c.read[name])
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:6])
}

// SignNode returns a certificate, in PEM, that binds a public key in PKIX form to a node's ID.
func (c *ServerCredentials) SignNode(id string, publicKey []byte) (certificate []byte, expires time.Time, err error) {
	public, err := x509.ParsePKIXPublicKey(publicKey)
	if _, ok := public.(*ecdsa.PublicKey); err != nil || !ok {
		return nil, expires, errors.New("a node's public key must be an ECDSA key in PKIX form")
	}
	template := leaf(Node, id, nil)
	certificate, err = c.signer.sign(template, public, NodeLife)
	return certificate, template.NotAfter, err
}
