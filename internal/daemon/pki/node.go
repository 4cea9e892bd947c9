package pki

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// LoadClusterCA reads the authority that vouches for servers from a node manager's credentials folder.
func LoadClusterCA(dir string) (*x509.CertPool, error) {
	read, err := readFiles(dir, CAFile)
	if err != nil {
		return nil, fmt.Errorf("%w; a node manager's --credentials is the folder DIR/%s that 'jobtracker init --dir DIR' writes", err, NodeManagerDir)
	}
	pool, err := ParsePool(read[CAFile])
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", filepath.Join(dir, CAFile), err)
	}
	return pool, nil
}

// LoadEnrolment reads the enrolment credential from that folder.
func LoadEnrolment(dir string, cluster *x509.CertPool) (*Identity, error) {
	var identity *Identity
	read, err := readFiles(dir, certificateFile, KeyFile)
	if err == nil {
		if identity, err = newIdentity(read[certificateFile], read[KeyFile], Trust{Cluster: cluster}, Enrolment); err != nil {
			err = fmt.Errorf("%s: %w", blame(err), err)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot enrol with %s: %w; a node manager's --credentials is the folder DIR/%s that 'jobtracker init --dir DIR' writes", dir, err, NodeManagerDir)
	}
	return identity, nil
}

// NodeKey is a node's own key.
type NodeKey struct {
	// Public is in PKIX form.
	Public  []byte
	private []byte
}

// OpenNodeKey reads a node's key from a file, which it first makes if there is none.
func OpenNodeKey(path string) (NodeKey, error) {
	private, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if _, private, err = newKey(); err == nil {
			err = WriteFile(path, private, 0o600)
		}
	}
	if err != nil {
		return NodeKey{}, err
	}
	if block, _ := pem.Decode(private); block != nil {
		key, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if signer, ok := key.(crypto.Signer); ok {
			public, err := x509.MarshalPKIXPublicKey(signer.Public())
			return NodeKey{public, private}, err
		}
	}
	return NodeKey{}, errors.New("it holds no private key")
}

// Identity joins the key to its certificate. It also reports whether that is due for renewal: half of its life
// is over, or the first of nodeCAs did not sign it.
func (k NodeKey) Identity(certificate, nodeCAs []byte, cluster *x509.CertPool) (identity *Identity, due bool, err error) {
	authorities, err := parseCertificates(nodeCAs)
	if err != nil {
		return nil, true, err
	}
	nodes, _ := ParsePool(nodeCAs) // It has just been parsed.
	if identity, err = newIdentity(certificate, k.private, Trust{cluster, nodes}, Node); err != nil {
		return nil, true, err
	}
	own := identity.Certificate.Leaf
	return identity, time.Until(own.NotAfter) < NodeLife/2 || own.CheckSignatureFrom(authorities[0]) != nil, nil
}
