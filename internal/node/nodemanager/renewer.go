package nodemanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/internal/node/folders"
	"example.com/jobtracker/internal/node/link"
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

// renewer gets a keyring its certificate and keys from the servers. With a nil keyring it does nothing.
type renewer struct {
	*keyring
	nodeID  string
	port    *transport.Transport
	folders folders.Layout
	log     *slog.Logger
}

func (m *manager) renewer() renewer { return renewer{m.keyring, m.info.Id, m.port, m.folders, m.log} }

// enrol returns once the node has a certificate of its own.
func (r renewer) enrol(ctx context.Context, servers []string) error {
	if r.keyring == nil {
		return nil
	}
	var reminded time.Time
	for r.keys() == nil {
		err := r.refresh(ctx, servers)
		switch code := connect.CodeOf(err); {
		case err == nil:
			r.log.Info("enrolled", "id", r.nodeID, "expires", r.current.Load().Expires)
			continue
		case code == connect.CodePermissionDenied || code == connect.CodeAlreadyExists:
			return fmt.Errorf("cannot enrol: %w", err)
		case time.Since(reminded) > remindEvery && ctx.Err() == nil:
			reminded = time.Now()
			r.log.Info("waiting for the servers to enrol this node", "reason", err)
		}
		if !loop.Sleep(ctx, enrolEvery) {
			return context.Cause(ctx)
		}
	}
	return r.shareNodeCAs()
}

// keepRenewing renews the node's certificate and follows rotations until ctx ends. Its only error is that the node is revoked.
func (r renewer) keepRenewing(ctx context.Context, link *link.Link, gossip *membership.Gossip) error {
	warnAt := time.Now().Add(time.Minute)
	for r.keyring != nil && ctx.Err() == nil {
		before := r.current.Load()
		err := r.refresh(ctx, link.Servers())
		switch {
		case connect.CodeOf(err) == connect.CodePermissionDenied:
			return err
		case err == nil:
			warnAt = time.Now().Add(time.Minute)
		case time.Now().After(warnAt) && ctx.Err() == nil:
			warnAt = time.Now().Add(10 * time.Minute)
			r.log.Warn("cannot renew this node's credentials", "expires", before.Expires, "error", err)
		}
		now := r.current.Load()
		if err := gossip.SetCredentials(now.grant.Keys.Gossip, now.Expires); err != nil {
			r.log.Error("cannot change the gossip keys", "error", err)
		}
		if err := r.folders.ShareClusterCA(r.given); err != nil {
			r.log.Warn("cannot give applications' masters the cluster's CA", "error", err)
		}
		if !now.Cluster.Equal(before.Cluster) || !now.Nodes.Equal(before.Nodes) {
			r.port.Recheck()
		}
		loop.Sleep(ctx, refreshEvery/2+rand.N(refreshEvery/2))
	}
	return nil
}

// refresh brings the keyring up to date from the first server that answers. If none takes the node's own
// certificate, as after a long time switched off, it falls back on the enrolment credential.
func (r renewer) refresh(ctx context.Context, servers []string) (err error) {
	if grant := r.current.Load().grant; grant != nil {
		_ = r.use(grant) // for a new ca.pem; what is wrong with it shows below
		err = r.askEach(ctx, servers, r.port.Client(), r.renew)
		if err == nil || connect.CodeOf(err) == connect.CodePermissionDenied {
			return err
		}
	}
	cluster, loadErr := pki.LoadClusterCA(r.given)
	var enrolment *pki.Identity
	if loadErr == nil {
		enrolment, loadErr = pki.LoadEnrolment(r.given, cluster)
	}
	if loadErr != nil {
		return errors.Join(err, loadErr)
	}
	client := r.port.ClientAs(enrolment)
	defer client.CloseIdleConnections()
	return r.askEach(ctx, servers, client, r.askCertificate)
}

func (r renewer) askEach(ctx context.Context, servers []string, client *http.Client, ask func(context.Context, wirepbconnect.EnrolmentServiceClient) error) error {
	var errs []error
	for _, address := range servers {
		ctx, cancel := context.WithTimeout(ctx, enrolTimeout)
		err := ask(ctx, wirepbconnect.NewEnrolmentServiceClient(client, r.port.URL(address), link.CallOptions))
		cancel()
		if code := connect.CodeOf(err); err == nil || code == connect.CodePermissionDenied || code == connect.CodeAlreadyExists {
			return err
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (r renewer) renew(ctx context.Context, server wirepbconnect.EnrolmentServiceClient) error {
	answer, err := server.GetKeys(ctx, &wirepb.GetKeysRequest{})
	if err != nil {
		return err
	}
	err = r.take(&wirepb.EnrolResponse{Certificate: r.current.Load().grant.Certificate, Keys: answer.Keys})
	if err == nil && !r.current.Load().due {
		return nil
	}
	return r.askCertificate(ctx, server)
}

func (r renewer) askCertificate(ctx context.Context, server wirepbconnect.EnrolmentServiceClient) error {
	grant, err := server.Enrol(ctx, &wirepb.EnrolRequest{NodeId: r.nodeID, PublicKey: r.key.Public})
	if err != nil {
		return err
	}
	return r.take(grant)
}

// take uses a grant, and saves it for the next start. A disk that refuses it does not hold up the node.
func (r renewer) take(grant *wirepb.EnrolResponse) error {
	old := r.current.Load().grant
	if err := r.use(grant); err != nil || proto.Equal(old, grant) {
		return err
	}
	data, err := proto.Marshal(grant)
	if err == nil {
		err = pki.WriteFile(r.saved, data, 0o600)
	}
	if !slices.Equal(old.GetKeys().GetNodeCas(), grant.Keys.NodeCas) {
		err = cmp.Or(err, r.shareNodeCAs())
	}
	if err != nil {
		r.log.Warn("cannot save this node's credentials", "error", err)
	}
	return nil
}

func (r renewer) shareNodeCAs() error {
	return pki.WriteFile(r.folders.NodeCAs(), r.keys().NodeCas, 0o644)
}
