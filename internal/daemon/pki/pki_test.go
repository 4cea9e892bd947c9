package pki

import (
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t *testing.T, dir string) *ServerCredentials {
	t.Helper()
	credentials, err := LoadServer(filepath.Join(dir, ServerDir), nil)
	check(t, err)
	return credentials
}

func TestInit(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	for _, bad := range []string{"two words", "https://host", "a..b", "é.example.com"} {
		if Init(dir, []string{bad}, DefaultLife) == nil {
			t.Fatalf("%q passed for a host", bad)
		}
	}
	check(t, Init(dir, []string{" S1.Example.com.", "10.0.0.2:8021", "[fd00::3]:8021", "*.servers.test", "", "localhost"}, DefaultLife))
	hosts, err := Hosts(dir)
	if want := []string{"s1.example.com", "*.servers.test", "localhost", "10.0.0.2", "fd00::3", "127.0.0.1", "::1"}; err != nil || !slices.Equal(hosts, want) {
		t.Errorf("the hosts are %q: %v", hosts, err)
	}
	if err := Init(dir, nil, DefaultLife); !errors.Is(err, ErrExists) {
		t.Errorf("a second init: %v", err)
	}
	check(t, filepath.Walk(dir, func(path string, info os.FileInfo, err error) error {
		if err == nil && info.Name() != CAFile && info.Mode()&0o077 != 0 {
			t.Errorf("%s has mode %s", path, info.Mode())
		}
		return err
	}))
}

func TestNodeCAVouchesOnlyForNodes(t *testing.T) {
	dir := t.TempDir()
	check(t, Init(dir, nil, DefaultLife))
	credentials := load(t, dir)
	for _, role := range []Role{Node, Server, Enrolment, "other"} {
		issued, err := credentials.signer.issue(leaf(role, "n1@id", nil), time.Hour)
		check(t, err)
		chain, err := parseCertificates(append(issued.Certificate, credentials.NodeCAs...))
		check(t, err)
		if peer, err := credentials.Verify(chain); (err == nil) != (role == Node) || err == nil && peer.ID != "n1@id" {
			t.Errorf("as %s: %v, %v", role, peer, err)
		}
	}
}

func TestNodeRenewsHalfway(t *testing.T) {
	dir := t.TempDir()
	check(t, Init(dir, nil, DefaultLife))
	credentials := load(t, dir)
	key, err := OpenNodeKey(filepath.Join(dir, "node.key"))
	check(t, err)
	public, err := x509.ParsePKIXPublicKey(key.Public)
	check(t, err)
	for _, left := range []time.Duration{NodeLife, NodeLife/2 - time.Hour, -time.Hour} {
		certificate, err := credentials.signer.sign(leaf(Node, "n1@id", nil), public, left)
		check(t, err)
		if _, due, err := key.Identity(certificate, credentials.NodeCAs, nil); due != (left < NodeLife) || (err != nil) != (left < 0) {
			t.Errorf("with %s left: due %t, %v", left, due, err)
		}
	}
}

func TestMembersOneStepApartAcceptEachOther(t *testing.T) {
	dir := t.TempDir()
	check(t, Init(dir, nil, DefaultLife))
	accepts := func(a, b *ServerCredentials) bool {
		_, err := a.Verify([]*x509.Certificate{b.Certificate.Leaf})
		return err == nil && slices.ContainsFunc(a.GossipKeys, func(key []byte) bool { return slices.Equal(key, b.GossipKeys[0]) })
	}
	first := load(t, dir)
	before := first
	for _, step := range []Step{Add, Add, Switch, Switch, Drop} {
		check(t, Rotate(dir, step, false))
		after := load(t, dir)
		if !accepts(before, after) || !accepts(after, before) {
			t.Errorf("%s splits the cluster", step)
		}
		if step == Add && Rotate(dir, Drop, false) == nil {
			t.Error("a step was skipped")
		}
		before = after
	}
	if accepts(before, first) {
		t.Error("the old credentials are still good")
	}
}

func TestAnErrorNamesTheFileAtFault(t *testing.T) {
	_, otherKey, err := newKey()
	check(t, err)
	for _, c := range []struct{ file, text, innocent string }{
		{KeyFile, "", certificateFile},
		{KeyFile, string(otherKey), certificateFile},
		{certificateFile, "", KeyFile},
	} {
		dir := t.TempDir()
		check(t, Init(dir, nil, DefaultLife))
		cluster := load(t, dir).Cluster
		check(t, files{filepath.Join(ServerDir, c.file): []byte(c.text), filepath.Join(NodeManagerDir, c.file): []byte(c.text)}.write(dir))
		_, serverErr := LoadServer(filepath.Join(dir, ServerDir), nil)
		_, nodeErr := LoadEnrolment(filepath.Join(dir, NodeManagerDir), cluster)
		for _, err := range []error{serverErr, nodeErr} {
			if err == nil || !strings.Contains(err.Error(), c.file) || strings.Contains(err.Error(), c.innocent) {
				t.Errorf("with %d bytes in %s: %v", len(c.text), c.file, err)
			}
		}
	}
}

func TestAStepThatWasCutShortMustBeRepeated(t *testing.T) {
	dir := t.TempDir()
	check(t, Init(dir, nil, DefaultLife))
	// No file can be renamed over a folder.
	obstacle := filepath.Join(dir, NodeManagerDir, CAFile)
	for _, steps := range [][2]Step{{Add, Switch}, {Switch, Drop}} {
		check(t, errors.Join(os.Remove(obstacle), os.Mkdir(obstacle, 0o700)))
		if Rotate(dir, steps[0], false) == nil {
			t.Fatalf("%s got past the obstacle", steps[0])
		}
		check(t, os.Remove(obstacle))
		if Rotate(dir, steps[1], false) == nil {
			t.Fatalf("%s may follow half of %s", steps[1], steps[0])
		}
		check(t, Rotate(dir, steps[0], false))
	}
	check(t, Rotate(dir, Drop, false))
	load(t, dir)
}
