package rpc

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
)

// streamRecheck is how long a stream can outlast its credential.
const streamRecheck = 200 * time.Millisecond

// principal is whom a request's credential stands for. Under --insecure it is zero.
type principal struct {
	// token is the bearer credential, a token or a ticket. A member has none.
	token auth.Token
	// One of these three is set: a user's token, a member, or the attempt of an application's master.
	info   *api.Token
	member pki.Peer
	master string
	// narrowing is of a user's token. Its role in info is narrowed already.
	narrowing auth.Narrowing
	// from is the caller's address.
	from string
}

// has reports whether the principal has any of a set of rights.
func (p principal) has(wanted auth.Right) bool {
	var rights auth.Right
	switch {
	case p.info.GetRole() == api.Token_ADMIN:
		rights = auth.Read | auth.Submit | auth.Admin
	case p.info.GetRole() == api.Token_USER:
		rights = auth.Read | auth.Submit
	case p.info.GetRole() == api.Token_VIEWER:
		rights = auth.Read
	case p.master != "":
		rights = auth.Master
	case p.member.Role == pki.Server:
		rights = auth.Server
	case p.member.Role == pki.Node:
		rights = auth.Node
	case p.member.Role == pki.Enrolment:
		rights = auth.Enrol
	}
	return rights&wanted != 0
}

// name has a space in it unless it is a user's, so no member is ever taken for a user.
func (p principal) name() string {
	switch {
	case p.info != nil:
		return p.info.User
	case p.master != "":
		return "master " + p.master
	}
	return string(p.member.Role) + " " + p.member.ID
}

// guard stands before every route that is not open. It begins the request's call, which callOf finds from then on.
func (s *Service) guard(w http.ResponseWriter, r *http.Request, needs auth.Right) *http.Request {
	c := &call{Service: s, writer: w}
	if s.secure() {
		who, err := s.authorize(r, needs)
		if err != nil {
			w.Header().Set("WWW-Authenticate", `Bearer realm="jobtracker"`)
			s.refuse(w, r, err)
			return nil
		}
		c.principal = who
	}
	return r.WithContext(context.WithValue(r.Context(), callKey{}, c))
}

func (s *Service) authorize(r *http.Request, needs auth.Right) (principal, error) {
	who, err := s.authenticate(r)
	if err != nil || who.has(needs) {
		return who, err
	}
	credential := "a " + string(who.member.Role) + " certificate"
	if who.info != nil {
		credential = "the token of " + who.info.User + ", whose role is " + strings.ToLower(who.info.Role.String()) + ","
	} else if who.master != "" {
		credential = "the credential of an application's master"
	}
	err = fail(api.Error_DENIED, "%s needs the right \"%s\", and %s does not give it", actionOf(r.URL.Path), needs, credential)
	s.audit(who, r.URL.Path, "", outcomeOf(err))
	return who, err
}

func (s *Service) authenticate(r *http.Request) (principal, error) {
	who, err := s.identify(r)
	if err != nil {
		return who, err
	}
	who.narrowing = auth.NarrowingOf(r.Header)
	if who.narrowing.WithoutAdmin && who.info.GetRole() == api.Token_ADMIN {
		who.info = proto.CloneOf(who.info)
		who.info.Role = api.Token_USER
	}
	return who, s.stillValid(who)
}

func (s *Service) identify(r *http.Request) (who principal, err error) {
	who.from = r.RemoteAddr
	peer := transport.PeerOf(r.Context())
	forwarded := peer.Role == pki.Server && r.Header.Get(headerForwarded) != ""
	if forwarded {
		who.from = r.Header.Get(headerForwarded)
	}
	who.token = auth.Token(auth.Bearer(r.Header))
	switch {
	case auth.IsCallerTicket(string(who.token)):
		return s.checkTicket(r.Context(), who, forwarded)
	case who.token != "" && who.token.ID() == "":
		return who, unauthenticated("that is not a token; one begins with jt_, and 'jobtracker token create' prints it")
	case who.token != "":
		who.info, err = s.checkToken(r.Context(), who.token, who.token.ID(), forwarded)
	case forwarded && r.Header.Get(headerMember) != "":
		role, id, _ := strings.Cut(r.Header.Get(headerMember), " ")
		who.member = pki.Peer{Role: pki.Role(role), ID: id}
	case peer.Role != "":
		who.member = peer
	default:
		return who, unauthenticated("this call needs a token; set JOBTRACKER_TOKEN, or send Authorization: Bearer")
	}
	return who, err
}

// checkTicket leaves it to the state machine whether a master's attempt still runs.
func (s *Service) checkTicket(ctx context.Context, who principal, forwarded bool) (_ principal, err error) {
	switch kind, subject := s.sealer().CheckCallerTicket(string(who.token)); kind {
	case auth.MasterTicket:
		who.master = subject
	case auth.TokenTicket:
		who.info, err = s.checkToken(ctx, who.token, subject, forwarded)
	case auth.UserTicket:
		who.info = &api.Token{User: subject, Role: api.Token_USER, ExpireTime: timestamppb.New(time.Now().Add(time.Hour))}
	default:
		err = unauthenticated("this cluster did not make that credential")
	}
	return who, err
}

// stillValid fails if a credential that was let in has since been revoked, has expired or has logged out.
func (s *Service) stillValid(who principal) error {
	switch {
	case who.info != nil:
		record := s.findToken(who.info.Id)
		if err := checkTokenLife(cmp.Or(record.GetInfo(), who.info)); err != nil {
			return err
		}
		return s.checkSession(who.narrowing.Session, record)
	case who.member.Role == pki.Node && s.Machine.View().NodeRevoked(who.member.ID):
		return apiError{fsm.RevokedNode(who.member.ID)}
	case who.member.Role == pki.Node && s.Unapplied.mayBeRevoked(s.Machine.View(), who.member.ID):
		return fail(api.Error_UNAVAILABLE, "a node of this name has been revoked, and this server needs a leader to tell which")
	}
	return nil
}

// whileValid ends a user's stream or transfer when the token stops being valid.
func (s *Service) whileValid(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who := callOf(r.Context()).principal
		if who.info == nil {
			next.ServeHTTP(w, r)
			return
		}
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		stop := loop.Start(ctx, func(ctx context.Context) {
			for s.pause(ctx, nil, streamRecheck) {
				if s.stillValid(who) != nil {
					cancel()
					interrupt(w)
				}
			}
		})
		defer stop()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

// interrupt fails a request's reads and writes, but leaves a moment for the error that ends it to be written.
func interrupt(w http.ResponseWriter) {
	controller := http.NewResponseController(w)
	_ = controller.SetReadDeadline(time.Unix(1, 0))
	_ = controller.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
}
