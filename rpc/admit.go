package rpc

import (
	"cmp"
	"net/http"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/rpc/admission"
)

// unlimited is the class of what node managers call, which always has room.
const unlimited admission.Class = -1

// writeTimeout is how long the reader of a stream or of a large reply may take nothing.
const writeTimeout = 30 * time.Second

// admit refuses a call for which there is no room, before its body is read.
func (s *Service) admit(class admission.Class, next http.Handler) http.Handler {
	if class == unlimited {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := callOf(r.Context())
		class, user := class, c.shareOwner(r)
		if class == admission.Control && c.principal.has(auth.Admin) {
			class = admission.Admin
		}
		seat, refusal := s.Gate.Enter(class, user, r.ContentLength)
		if refusal != nil {
			s.refuse(w, r, refusal)
			return
		}
		defer seat.Leave()
		c.seat = &seat
		if class == admission.List || class == admission.Poll || class == admission.Watch {
			w = pacedReply{w, c.seat}
		}
		next.ServeHTTP(w, r)
	})
}

// shareOwner returns whose share a call takes. A master's is its owner's, or one user could have many.
func (c *call) shareOwner(r *http.Request) string {
	if !c.secure() {
		return cmp.Or(r.Header.Get(api.HeaderUser), anonymous)
	}
	if c.principal.master != "" {
		view := c.Machine.View()
		if key, found := view.FindAttempt(c.principal.master); found {
			return view.Job(key.Job).Profile.User
		}
	}
	return c.principal.name()
}

// countReply counts a reply against its caller's share of memory, until it has been read.
func (c *call) countReply(reply proto.Message) error {
	if c.seat == nil {
		return nil
	}
	if refusal := c.seat.TakeMemory(int64(proto.Size(reply))); refusal != nil {
		return refusal
	}
	return nil
}

// pacedReply is for replies that may be large. A turn covers making one and encoding it, and ends
// at the write, so a slow reader holds no turn; one that stalls is cut off.
type pacedReply struct {
	http.ResponseWriter
	seat *admission.Seat
}

func (p pacedReply) Write(data []byte) (int, error) {
	p.seat.EndTurn()
	_ = http.NewResponseController(p.ResponseWriter).SetWriteDeadline(time.Now().Add(writeTimeout)) // If the connection has gone, the write says so.
	return p.ResponseWriter.Write(data)
}

func (p pacedReply) Flush() { _ = http.NewResponseController(p.ResponseWriter).Flush() }

func (p pacedReply) Unwrap() http.ResponseWriter { return p.ResponseWriter }
