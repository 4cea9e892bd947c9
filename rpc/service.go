package rpc

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"sync"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/control/leader"
	"example.com/jobtracker/internal/control/outbox"
	"example.com/jobtracker/internal/control/quota"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store/staging"
	"example.com/jobtracker/membership"
	"example.com/jobtracker/raftnode"
	"example.com/jobtracker/rpc/admission"
	"example.com/jobtracker/rpc/audit"
	"example.com/jobtracker/rpc/present"
)

// Config holds the parts of a server that calls reach.
type Config struct {
	Machine    *fsm.Machine
	Raft       *raftnode.Node
	Leadership *leader.Leadership
	Transport  *transport.Transport
	Files      *staging.Store
	Gate       *admission.Gate
	Quota      *quota.Limiter
	// Room measures this server's disk.
	Room func() quota.Room
	// Member returns what gossip knows of a member.
	Member func(id string) (membership.Member, bool)
	// Plan checks a spec and lays out its stages.
	Plan func(*api.JobSpec) (*statepb.Submission, error)
	// Credentials returns the server's own, as they are now. It and Audit are nil under --insecure.
	Credentials func() *pki.ServerCredentials
	Audit       *audit.Log
	Unapplied   Unapplied
	// Metrics and Checkup are served as they are.
	Metrics, Checkup http.Handler
	// Archive is nil without --archive.
	Archive *outbox.Archive
	// HadoopToken makes the credential that stands for a token in Hadoop's protocols.
	HadoopToken func(sealer *auth.Sealer, token *api.Token, admin bool) *api.GetHadoopTokenResponse
	// WebURL, if set, is where browsers reach the pages.
	WebURL string
	// YARNAddress is where this server answers Hadoop RPC, if it does.
	YARNAddress string
	// Stopping is closed when the server shuts down, which ends streams and long polls.
	Stopping <-chan struct{}
	Log      *slog.Logger
}

// Service answers calls. It is safe for concurrent use.
type Service struct {
	Config
	mux *auth.Mux
	// edgeErrors holds, by pattern, how each mounted route writes an error.
	edgeErrors map[string]func(http.ResponseWriter, error)
	probeCache probeCache
	// uploads lets each user send one copy of a file at a time.
	uploads loop.Locks[[2]string]
	// forwarders holds a Connect client for each address and method.
	forwarders sync.Map
}

// call is one request, on the server that answers it.
type call struct {
	*Service
	caller    *statepb.Caller
	principal principal
	requestID string
	// forwarded calls come from another server, and go no further.
	forwarded bool
	// term is nil on a server that does not lead, which answers only local and stale calls.
	term *leader.Term
}

// presenter presents the latest state that this server has.
func (c *call) presenter() *present.Presenter {
	p := &present.Presenter{View: c.Machine.View(), Soft: followerState{c.Service}, BaseURL: cmp.Or(c.WebURL, c.Transport.URL(c.Transport.Addr()))}
	if c.secure() {
		p.Reader, p.Sealer = c.caller, c.sealer()
	}
	if c.term != nil {
		p.Soft = c.term
	}
	return p
}

// followerState stands in for a leader's soft state in stale reads.
type followerState struct{ *Service }

func (h followerState) Now() int64                                        { return h.Machine.View().Meta().Clock }
func (h followerState) Overgrown() map[string]string                      { return nil }
func (h followerState) Progress(string, fsm.AttemptKey) (float64, string) { return 0, "" }

func (h followerState) Connected(nodeID string) bool {
	member, _ := h.Member(nodeID)
	return member.State == membership.Alive
}

// commit proposes a command for the caller, within their shares. The state machine's refusal is an error too.
func (c *call) commit(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
	command.Caller, command.RequestId = c.caller, c.requestID
	if c.principal.member.Role == "" {
		claim, refusal := c.Quota.Admit(command)
		if refusal != nil {
			return nil, apiError{refusal}
		}
		defer claim.Release()
	}
	result, err := c.term.Commit(ctx, command)
	if err == nil && result.Error != nil {
		return nil, apiError{result.Error}
	}
	return result, err
}

func findJob(view *fsm.View, c *call, ref string) (*statepb.Job, error) {
	job, refusal := view.FindJob(ref, c.caller.User)
	if refusal != nil {
		return nil, apiError{refusal}
	}
	return job, nil
}
