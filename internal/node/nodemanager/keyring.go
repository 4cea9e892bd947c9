package nodemanager

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/node"
)

// keyring is a node's credentials. It is nil under --insecure.
type keyring struct {
	// given is the folder named by --credentials, and saved is the file with what the servers last gave.
	given, saved string
	key          pki.NodeKey
	current      atomic.Pointer[credentials]
}

// credentials is the keyring at one moment. Until the node has enrolled, its identity is the enrolment credential.
type credentials struct {
	*pki.Identity
	// grant is nil until the node has enrolled.
	grant *wirepb.EnrolResponse
	// due says that the certificate should be renewed.
	due bool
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
	if data, err := os.ReadFile(k.saved); err == nil && proto.Unmarshal(data, grant) == nil && k.use(grant) == nil {
		return k, nil
	}
	enrolment, err := pki.LoadEnrolment(given, cluster)
	k.current.Store(&credentials{Identity: enrolment})
	return k, err
}

// identity is for the node's port.
func (k *keyring) identity() func() *pki.Identity {
	if k == nil {
		return nil
	}
	return func() *pki.Identity { return k.current.Load().Identity }
}

func (k *keyring) keys() *wirepb.Keys {
	if k == nil {
		return nil
	}
	return k.current.Load().grant.GetKeys()
}

// use puts a grant in force, with the cluster's CA as it is on disk now.
func (k *keyring) use(grant *wirepb.EnrolResponse) error {
	cluster, err := pki.LoadClusterCA(k.given)
	if err != nil {
		return err
	}
	identity, due, err := k.key.Identity(grant.Certificate, grant.Keys.GetNodeCas(), cluster)
	if err == nil {
		k.current.Store(&credentials{identity, grant, due})
	}
	return err
}

type ticketKey struct{}

// guard lets in servers, by their certificate, and tasks, by their job's ticket. Users' tokens mean nothing to a node.
func (k *keyring) guard(w http.ResponseWriter, r *http.Request, needs auth.Right) *http.Request {
	if k == nil {
		return r
	}
	peer, job := transport.PeerOf(r.Context()), auth.CheckJobTicket(k.keys().GetTicket(), auth.Bearer(r.Header))
	if needs&auth.Server != 0 && peer.Role == pki.Server || needs&auth.Task != 0 && job != "" {
		return r.WithContext(context.WithValue(r.Context(), ticketKey{}, job))
	}
	code := connect.CodePermissionDenied
	if peer.Role == "" && job == "" {
		code = connect.CodeUnauthenticated
	}
	refuse(w, r, connect.NewError(code, fmt.Errorf("this needs the right %q; users reach a node through the servers", needs.String())))
	return nil
}

func refuse(w http.ResponseWriter, r *http.Request, err error) {
	_ = connect.NewErrorWriter().Write(w, r, err) // The caller has gone.
}

// checkTicket holds a task to its own job.
func (k *keyring) checkTicket(ctx context.Context, attemptID string) error {
	if job, _ := ctx.Value(ticketKey{}).(string); k != nil && (job == "" || job != node.JobOf(attemptID)) {
		return connect.NewError(connect.CodePermissionDenied, errors.New("the ticket is for another job"))
	}
	return nil
}
