package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"
)

const (
	day           = 24 * time.Hour
	authorityLife = 10 * 365 * day
	// DefaultLife is that of the servers' certificate and of the enrolment credential.
	DefaultLife = 2 * 365 * day
	// NodeLife is that of a node's certificate, which the node renews halfway.
	NodeLife = 90 * day
	// backdate lets a host whose clock is behind accept a new certificate.
	backdate = day
)

// pair is a certificate and its key, in PEM.
type pair struct{ Certificate, Key []byte }

// authority can sign.
type authority struct {
	certificate *x509.Certificate
	key         crypto.Signer
}

func newKey() (*ecdsa.PrivateKey, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

func newAuthority(name string) (pair, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return pair{}, err
	}
	// The random part tells two generations apart for programs that choose an authority by its name.
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name + " " + rand.Text()[:8]},
		IsCA: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign}
	certificate, err := authority{template, key}.sign(template, key.Public(), authorityLife)
	return pair{certificate, keyPEM}, err
}

// openAuthority returns the one among some certificates that a key belongs to.
func openAuthority(certificatesPEM, keyPEM []byte) (authority, error) {
	certificates, err := parseCertificates(certificatesPEM)
	for _, certificate := range certificates {
		var matched tls.Certificate
		if matched, err = tls.X509KeyPair(encodeCertificate(certificate.Raw), keyPEM); err == nil {
			return authority{certificate, matched.PrivateKey.(crypto.Signer)}, nil
		}
	}
	return authority{}, err
}

func (a authority) sign(template *x509.Certificate, public crypto.PublicKey, life time.Duration) ([]byte, error) {
	template.NotBefore, template.NotAfter, template.BasicConstraintsValid = time.Now().Add(-backdate), time.Now().Add(life), true
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, public, a.key)
	return encodeCertificate(der), err
}

func leaf(role Role, name string, hosts []string) *x509.Certificate {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name, OrganizationalUnit: []string{string(role)}},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	if role != Enrolment {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

func (a authority) issue(template *x509.Certificate, life time.Duration) (pair, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return pair{}, err
	}
	certificate, err := a.sign(template, key.Public(), life)
	return pair{certificate, keyPEM}, err
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func parseCertificates(text []byte) (certificates []*x509.Certificate, err error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificate, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				return nil, err
			}
			certificates = append(certificates, certificate)
		}
	}
	if len(certificates) == 0 {
		return nil, errors.New("it holds no PEM certificate")
	}
	return certificates, nil
}

// ParsePool reads the PEM certificates of authorities.
func ParsePool(text []byte) (*x509.CertPool, error) {
	certificates, err := parseCertificates(text)
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool, err
}
