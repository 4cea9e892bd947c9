package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"example.com/jobtracker/internal/base/textfile"
)

const handshakeLimit = 5 * time.Second

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// authority is the cluster's CA certificate, whose file is replaced when the CA is rotated.
type authority struct {
	path  string
	roots atomic.Pointer[x509.CertPool]
}

func newAuthority(path string) (*authority, error) {
	roots, err := readCA(path)
	if err != nil {
		return nil, err
	}
	a := &authority{}
	a.roots.Store(roots)
	a.path, err = filepath.Abs(path)
	return a, err
}

func readCA(path string) (*x509.CertPool, error) {
	pem, err := textfile.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("the CA certificate: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate; it should be the cluster's ca.pem", path)
	}
	return roots, nil
}

// current keeps what it last read while the file is being replaced, and if it was a pipe.
func (a *authority) current() *x509.CertPool {
	if info, err := os.Stat(a.path); err == nil && info.Mode().IsRegular() {
		if roots, err := readCA(a.path); err == nil {
			a.roots.Store(roots)
		}
	}
	return a.roots.Load()
}

// secure puts TLS on a dialer's connections.
func (a *authority) secure(dial dialer) dialer {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		plain, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(ctx, handshakeLimit)
		defer cancel()
		host, _, _ := net.SplitHostPort(address)
		connection := tls.Client(plain, &tls.Config{ServerName: host, RootCAs: a.current(), MinVersion: tls.VersionTLS12})
		if err := connection.HandshakeContext(ctx); err != nil {
			plain.Close()
			// Not the context's error, which callers would take for their own.
			if ctx.Err() != nil {
				return nil, errSilent
			}
			return nil, err
		}
		return connection, nil
	}
}
