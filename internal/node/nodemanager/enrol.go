package nodemanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/membership"
)

const (
	// refreshEvery is how soon a node follows a step of a rotation.
	refreshEvery = 5 * time.Second
	enrolEvery   = 100 * time.Millisecond
	// enrolTimeout outlasts the time for which a server holds a call through an election.
	enrolTimeout = 5 * time.Second
	remindEvery  = 10 * time.Second
)

// keyring is a node's credentials. It is nil under --insecure.
type keyring struct {
	// given is the folder named by --credentials, and saved is the file with what the servers last gave.
	given, saved string
	key          pki.NodeKey
	held         atomic.Pointer[held]
}

// held is the keyring at one moment. Until the node has enrolled, its identity is the enrolment credential.
type held struct {
	*pki.Identity
	// grant is nil until the node has enrolled.
	grant *wirepb.EnrolResponse
	due   bool
}

func openKeyring(given string, dir *datadir.Dir) (*keyring, error) {
	if given == "" {
		return nil, nil
	}
	cluster, err := pki.LoadClusterCA(given)
	if err != nil {
		return nil, err
	}
	k := &keyring{given: given, saved: dir.Path("credentials", "grant")}
	keyFile := dir.Path("credentials", pki.KeyFile)
	if k.key, err = pki.OpenNodeKey(keyFile); err != nil {
		return nil, dir.Damaged(keyFile, err)
	}
	// A grant that is missing, damaged or out of date is asked for again.
	grant := &wirepb.EnrolResponse{}
	if data, err := os.ReadFile(k.saved); err == nil && proto.Unmarshal(data, grant) == nil && k.hold(grant) == nil {
		return k, nil
	}
	enrolment, err := pki.LoadEnrolment(given, cluster)
	k.held.Store(&held{Identity: enrolment})
	return k, err
}

// identity is for the node's port.
func (k *keyring) identity() func() *pki.Identity {
	if k == nil {
		return nil
	}
	return func() *pki.Identity { return k.held.Load().Identity }
}

func (k *keyring) keys() *wirepb.Keys {
	if k == nil {
		return nil
	}
	return k.held.Load().grant.GetKeys()
}

// hold puts a grant to use, with the cluster's CA as it is on disk now.
func (k *keyring) hold(grant *wirepb.EnrolResponse) error {
	cluster, err := pki.LoadClusterCA(k.given)
	if err != nil {
		return err
	}
	identity, due, err := k.key.Identity(grant.Certificate, grant.Keys.GetNodeCas(), cluster)
	if err == nil {
		k.held.Store(&held{identity, grant, due})
	}
	return err
}

// enrol returns once the node has a certificate of its own.
func (m *manager) enrol(ctx context.Context) error {
	var reminded time.Time
	for m.keyring != nil && m.keyring.keys() == nil {
		err := m.refresh(ctx, m.cfg.Join)
		switch code := connect.CodeOf(err); {
		case err == nil:
			m.log.Info("enrolled", "id", m.id, "expires", m.keyring.held.Load().Expires)
			continue
		case code == connect.CodePermissionDenied || code == connect.CodeAlreadyExists:
			return fmt.Errorf("cannot enrol: %w", err)
		case time.Since(reminded) > remindEvery && ctx.Err() == nil:
			reminded = time.Now()
			m.log.Info("waiting for the servers to enrol this node", "reason", err)
		}
		if !loop.Sleep(ctx, enrolEvery) {
			return context.Cause(ctx)
		}
	}
	return m.shareNodeCAs()
}

// followKeys renews the node's certificate and follows rotations, until ctx ends or the node is revoked.
func (m *manager) followKeys(ctx context.Context, gossip *membership.Gossip) {
	for warnAt := time.Now().Add(time.Minute); m.keyring != nil; {
		before := m.keyring.held.Load()
		err := m.refresh(ctx, m.link.servers())
		switch {
		case connect.CodeOf(err) == connect.CodePermissionDenied:
			m.log.Error("stopping every task, since the cluster has shut this node out", "error", err)
			m.stopAll()
			return
		case err == nil:
			warnAt = time.Now().Add(time.Minute)
		case time.Now().After(warnAt) && ctx.Err() == nil:
			warnAt = time.Now().Add(10 * time.Minute)
			m.log.Warn("cannot renew this node's credentials", "expires", before.Expires, "error", err)
		}
		now := m.keyring.held.Load()
		if err := gossip.SetCredentials(now.grant.Keys.Gossip, now.Expires); err != nil {
			m.log.Error("cannot change the gossip keys", "error", err)
		}
		if err := m.shareClusterCA(); err != nil {
			m.log.Warn("cannot give applications' masters the cluster's CA", "error", err)
		}
		if !now.Cluster.Equal(before.Cluster) || !now.Nodes.Equal(before.Nodes) {
			m.transport.Recheck()
		}
		if !loop.Sleep(ctx, refreshEvery/2+rand.N(refreshEvery/2)) {
			return
		}
	}
}

func (m *manager) stopAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id := range m.attempts {
		m.stop(id, 0)
	}
}

// refresh brings the keyring up to date from the first server that answers. If none takes the node's own
// certificate, as after a long time switched off, it falls back on the enrolment credential.
func (m *manager) refresh(ctx context.Context, servers []string) (err error) {
	k := m.keyring
	if grant := k.held.Load().grant; grant != nil {
		_ = k.hold(grant) // for a new ca.pem; what is wrong with it shows below
		err = m.askEach(ctx, servers, m.transport.Client(), m.renew)
		if err == nil || connect.CodeOf(err) == connect.CodePermissionDenied {
			return err
		}
	}
	cluster, loadErr := pki.LoadClusterCA(k.given)
	var enrolment *pki.Identity
	if loadErr == nil {
		enrolment, loadErr = pki.LoadEnrolment(k.given, cluster)
	}
	if loadErr != nil {
		return errors.Join(err, loadErr)
	}
	client := m.transport.ClientAs(enrolment)
	defer client.CloseIdleConnections()
	return m.askEach(ctx, servers, client, m.askCertificate)
}

func (m *manager) askEach(ctx context.Context, servers []string, client *http.Client, ask func(context.Context, wirepbconnect.EnrolmentServiceClient) error) error {
	var errs []error
	for _, address := range servers {
		ctx, cancel := context.WithTimeout(ctx, enrolTimeout)
		err := ask(ctx, wirepbconnect.NewEnrolmentServiceClient(client, m.transport.URL(address), callOptions))
		cancel()
		if code := connect.CodeOf(err); err == nil || code == connect.CodePermissionDenied || code == connect.CodeAlreadyExists {
			return err
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (m *manager) renew(ctx context.Context, server wirepbconnect.EnrolmentServiceClient) error {
	answer, err := server.GetKeys(ctx, &wirepb.GetKeysRequest{})
	if err != nil {
		return err
	}
	err = m.take(&wirepb.EnrolResponse{Certificate: m.keyring.held.Load().grant.Certificate, Keys: answer.Keys})
	if err == nil && !m.keyring.held.Load().due {
		return nil
	}
	return m.askCertificate(ctx, server)
}

func (m *manager) askCertificate(ctx context.Context, server wirepbconnect.EnrolmentServiceClient) error {
	grant, err := server.Enrol(ctx, &wirepb.EnrolRequest{NodeId: m.id, PublicKey: m.keyring.key.Public})
	if err != nil {
		return err
	}
	return m.take(grant)
}

// take uses a grant, and saves it for the next start. A disk that refuses it does not hold up the node.
func (m *manager) take(grant *wirepb.EnrolResponse) error {
	k := m.keyring
	old := k.held.Load().grant
	if err := k.hold(grant); err != nil || proto.Equal(old, grant) {
		return err
	}
	data, err := proto.Marshal(grant)
	if err == nil {
		err = pki.WriteFile(k.saved, data, 0o600)
	}
	if !slices.Equal(old.GetKeys().GetNodeCas(), grant.Keys.NodeCas) {
		err = cmp.Or(err, m.shareNodeCAs())
	}
	if err != nil {
		m.log.Warn("cannot save this node's credentials", "error", err)
	}
	return nil
}

// shareNodeCAs lets MapReduce tasks check the nodes that they fetch from.
func (m *manager) shareNodeCAs() error {
	if m.keyring == nil {
		return nil
	}
	return pki.WriteFile(m.folders.nodeCAs(), m.keyring.keys().NodeCas, 0o644)
}
