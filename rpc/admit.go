package rpc

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	rpcs "example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/rpc/admission"
)

// classes lists the routes that are more than a plain read or change.
var classes = map[string]admission.Class{
	rpcs.JobServiceKillJobsProcedure:               admission.Control,
	rpcs.JobServiceDeleteJobsProcedure:             admission.Control,
	rpcs.QueueServiceApplyQueuesProcedure:          admission.Control,
	rpcs.ClusterServiceDrainNodeProcedure:          admission.Control,
	rpcs.ClusterServiceTransferLeadershipProcedure: admission.Control,
	rpcs.AccessServiceRevokeTokensProcedure:        admission.Control,
	rpcs.ClusterServiceGetStatusProcedure:          admission.Status,

	rpcs.JobServiceListJobsProcedure:      admission.List,
	rpcs.JobServiceListTasksProcedure:     admission.List,
	rpcs.JobServiceExplainJobProcedure:    admission.List,
	rpcs.QueueServiceListQueuesProcedure:  admission.List,
	rpcs.ClusterServiceListNodesProcedure: admission.List,

	rpcs.JobServiceWaitJobProcedure:          admission.Poll,
	rpcs.JobServiceReadLogProcedure:          admission.Poll,
	rpcs.ApplicationServiceAllocateProcedure: admission.Poll,
	rpcs.JobServiceWatchEventsProcedure:      admission.Watch,
	archivePattern:                           admission.Watch,
	uploadPattern:                            admission.Upload,

	rpcs.ClusterServiceTakeSnapshotProcedure: admission.Bulk,
	rpcs.ClusterServiceHashStateProcedure:    admission.Bulk,
	rpcs.OperationsServiceBackupProcedure:    admission.Bulk,
	rpcs.OperationsServiceDiagnoseProcedure:  admission.Bulk,
}

const uploadPattern = "PUT " + api.FilesPath + "{sha256}"

func classOf(pattern string, m mode) admission.Class {
	if class, listed := classes[pattern]; listed {
		return class
	} else if m == change {
		return admission.Change
	}
	return admission.Read
}

// admit refuses a call for which there is no room, before its body is read. What node managers call always has room.
func (s *Service) admit(class admission.Class, needs auth.Right, next http.Handler) http.Handler {
	if needs&auth.Node != 0 {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		class, user := class, s.userOf(r)
		if who, _ := r.Context().Value(principalKey{}).(principal); class == admission.Control && who.rights()&auth.Admin != 0 {
			class = admission.Admin
		}
		seat, refusal := s.Gate.Enter(class, user, r.ContentLength)
		if refusal != nil {
			s.refuse(w, r, refusal)
			return
		}
		defer seat.Leave()
		if class != admission.Change || !statesItsSize(r) {
			r = r.WithContext(context.WithValue(r.Context(), seatKey{}, &seat))
		}
		if class == admission.List || class == admission.Poll || class == admission.Watch {
			paced := &pacedReply{ResponseWriter: w, gate: s.Gate, class: class, user: user}
			defer paced.endTurn()
			w, r = paced, r.WithContext(context.WithValue(r.Context(), pacedKey{}, paced))
		}
		next.ServeHTTP(w, r)
	})
}

// userOf returns whose share a call takes. A master's is its owner's, or one user could have many.
func (s *Service) userOf(r *http.Request) string {
	if who, known := r.Context().Value(principalKey{}).(principal); known {
		if who.master != "" {
			view := s.Machine.View()
			if key, found := view.FindAttempt(who.master); found {
				return view.Job(key.Job).Profile.User
			}
		}
		return who.name()
	}
	return cmp.Or(r.Header.Get(api.HeaderUser), anonymous)
}

// countReply counts a reply against its caller's share of memory, until it has been read.
func countReply(ctx context.Context, reply proto.Message) error {
	if seat, _ := ctx.Value(seatKey{}).(*admission.Seat); seat != nil {
		if refusal := seat.TakeMemory(int64(proto.Size(reply))); refusal != nil {
			return refusal
		}
	}
	return nil
}

type pacedKey struct{}

// pacedReply is for replies that may be large. A turn covers making one and encoding it, and ends
// at the write, so a slow reader holds no turn; one that stalls is cut off.
type pacedReply struct {
	http.ResponseWriter
	gate    *admission.Gate
	class   admission.Class
	user    string
	hasTurn bool
}

// takeTurn is for the goroutine that writes the reply to the call with this context.
func takeTurn(ctx context.Context) error {
	p, paced := ctx.Value(pacedKey{}).(*pacedReply)
	if !paced || p.hasTurn {
		return nil
	}
	err := p.gate.TakeTurn(ctx, p.class, p.user)
	p.hasTurn = err == nil
	return err
}

func (p *pacedReply) endTurn() {
	if p.hasTurn {
		p.hasTurn = false
		p.gate.EndTurn()
	}
}

func (p *pacedReply) Write(data []byte) (int, error) {
	p.endTurn()
	_ = http.NewResponseController(p.ResponseWriter).SetWriteDeadline(time.Now().Add(writeTimeout)) // If the connection has gone, the write says so.
	return p.ResponseWriter.Write(data)
}

func (p *pacedReply) Flush() { _ = http.NewResponseController(p.ResponseWriter).Flush() }

func (p *pacedReply) Unwrap() http.ResponseWriter { return p.ResponseWriter }
