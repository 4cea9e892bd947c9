package pki

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/daemon/auth"
)

const maxHosts = 100

var (
	validHost = lazy.Regexp(`^(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$`)
	loopback  = []string{"localhost", "127.0.0.1", "::1"}
)

// ErrExists means that Init found credentials, which it never replaces.
var ErrExists = errors.New("holds credentials already")

// Init writes all of a new cluster's credentials into dir. Users' clients will reach the servers as hosts.
func Init(dir string, hosts []string, life time.Duration) error {
	hosts, err := cleanHosts(hosts)
	if err != nil {
		return err
	}
	for _, name := range []string{CAFile, caKeyFile, AdminTokenFile, ServerDir, NodeManagerDir} {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return fmt.Errorf("%s %w (%s); choose another folder, or change them with 'jobtracker credentials'", dir, ErrExists, name)
		}
	}
	first, err := newGeneration(true)
	if err != nil {
		return err
	}
	all, err := issueMembers(first.CA, hosts, life)
	if err != nil {
		return err
	}
	maps.Copy(all, render(first))
	maps.Copy(all, newAdminToken())
	all[filepath.Join(ServerDir, sealFile)] = newSecret()
	return all.write(dir)
}

// Renew gives the servers and the enrolment credential new keys and certificates from the same CA.
// With no hosts, the servers' certificate keeps those that it has.
func Renew(dir string, hosts []string, life time.Duration) error {
	ca, err := readFiles(dir, CAFile, caKeyFile)
	if err != nil {
		return fmt.Errorf("%w; name the folder that 'jobtracker init' wrote, with its %s", err, caKeyFile)
	}
	if len(hosts) == 0 {
		hosts, err = Hosts(dir)
	} else {
		hosts, err = cleanHosts(hosts)
	}
	if err != nil {
		return err
	}
	members, err := issueMembers(pair{ca[CAFile], ca[caKeyFile]}, hosts, life)
	if err != nil {
		return err
	}
	return members.write(dir)
}

// NewAdminToken replaces the first admin token.
func NewAdminToken(dir string) error {
	if _, err := Hosts(dir); err != nil {
		return err
	}
	return newAdminToken().write(dir)
}

// ReadAdminToken returns the first admin token.
func ReadAdminToken(dir string) (string, error) {
	read, err := readFiles(dir, AdminTokenFile)
	return strings.TrimSpace(string(read[AdminTokenFile])), err
}

func newAdminToken() files {
	token := auth.NewToken()
	hash := auth.FirstToken{ID: token.ID(), Hash: token.Hash(), Created: time.Now(), Expires: time.Now().Add(DefaultLife)}
	return files{AdminTokenFile: []byte(string(token) + "\n"), filepath.Join(ServerDir, adminHashFile): hash.Encode()}
}

// Hosts returns the names and addresses in the servers' certificate.
func Hosts(dir string) ([]string, error) {
	read, err := readFiles(filepath.Join(dir, ServerDir), certificateFile)
	if err != nil {
		return nil, fmt.Errorf("%w; name the folder that 'jobtracker init' wrote", err)
	}
	chain, err := parseCertificates(read[certificateFile])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, ServerDir, certificateFile), err)
	}
	hosts := chain[0].DNSNames
	for _, ip := range chain[0].IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts, nil
}

// cleanHosts takes hosts with or without ports, as in --join, and adds the loopback ones.
func cleanHosts(given []string) (hosts []string, err error) {
	if len(given) > maxHosts {
		return nil, fmt.Errorf("a certificate names at most %d hosts; use a wildcard such as *.example.com", maxHosts)
	}
	for _, entry := range slices.Concat(given, loopback) {
		host := strings.ToLower(strings.TrimSpace(entry))
		if bare, _, err := net.SplitHostPort(host); err == nil && !strings.Contains(host, "/") {
			host = bare
		}
		host = strings.TrimSuffix(strings.Trim(host, "[]"), ".")
		if ip, err := netip.ParseAddr(host); err == nil {
			host = ip.WithZone("").String()
		} else if host != "" && (len(host) > 253 || !validHost().MatchString(host)) {
			return nil, fmt.Errorf("%.80q is not a host name or an IP address", entry)
		}
		if host != "" && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts, nil
}

func issueMembers(ca pair, hosts []string, life time.Duration) (files, error) {
	if life <= 0 || life > authorityLife {
		return nil, fmt.Errorf("a certificate is valid for more than no time, and for at most %d days", authorityLife/day)
	}
	signer, err := openAuthority(ca.Certificate, ca.Key)
	if err != nil {
		return nil, fmt.Errorf("%s does not fit %s: %w", caKeyFile, CAFile, err)
	}
	server, serverErr := signer.issue(leaf(Server, "jobtracker server", hosts), life)
	enrolment, enrolmentErr := signer.issue(leaf(Enrolment, "jobtracker enrolment", nil), life)
	return files{
		filepath.Join(ServerDir, certificateFile): server.Certificate, filepath.Join(ServerDir, KeyFile): server.Key,
		filepath.Join(NodeManagerDir, certificateFile): enrolment.Certificate, filepath.Join(NodeManagerDir, KeyFile): enrolment.Key,
	}, errors.Join(serverErr, enrolmentErr)
}
