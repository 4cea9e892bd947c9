package nodemanager

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"connectrpc.com/connect"

	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
)

// Routes lists what a node manager serves on its port, and on the socket for its own tasks.
func Routes() (port, socket []auth.Route) {
	var m manager
	return m.portRoutes(nil).Routes(), m.taskRoutes().Routes()
}

type ticketKey struct{}

// guard lets in servers, by their certificate, and tasks, by their job's ticket. Users' tokens mean nothing to a node.
func (m *manager) guard(w http.ResponseWriter, r *http.Request, needs auth.Right) *http.Request {
	if m.keyring == nil {
		return r
	}
	peer, job := transport.PeerOf(r.Context()), auth.CheckJobTicket(m.keyring.keys().GetTicket(), auth.Bearer(r.Header))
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
func (m *manager) checkTicket(ctx context.Context, attemptID string) error {
	if job, _ := ctx.Value(ticketKey{}).(string); m.keyring != nil && (job == "" || job != jobOf(attemptID)) {
		return connect.NewError(connect.CodePermissionDenied, errors.New("the ticket is for another job"))
	}
	return nil
}
