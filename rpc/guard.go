package rpc

import (
	"cmp"
	"context"
	"crypto/subtle"
	"net/http"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/daemon/transport"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	firstUser = "admin"
	// streamRecheck is how long a stream can outlast its credential.
	streamRecheck = 200 * time.Millisecond
)

func (s *Service) secure() bool { return s.Credentials != nil }

// sealer is nil under --insecure.
func (s *Service) sealer() *auth.Sealer {
	if !s.secure() {
		return nil
	}
	return s.Credentials().Sealer
}

// guard stands before every route that is not open.
func (s *Service) guard(w http.ResponseWriter, r *http.Request, needs auth.Right) *http.Request {
	if !s.secure() {
		return r
	}
	who, err := s.authenticate(r)
	if err == nil && who.rights()&needs == 0 {
		holder := "a " + string(who.member.Role) + " certificate"
		if who.info != nil {
			holder = "the token of " + who.info.User + ", whose role is " + strings.ToLower(who.info.Role.String()) + ","
		} else if who.master != "" {
			holder = "the credential of an application's master"
		}
		err = fail(api.Error_DENIED, "%s needs the right \"%s\", and %s does not give it", actionOf(r.URL.Path), needs, holder)
		s.audit(who, r.URL.Path, "", outcomeOf(err))
	}
	if err != nil {
		w.Header().Set("WWW-Authenticate", `Bearer realm="jobtracker"`)
		s.refuse(w, r, err)
		return nil
	}
	return r.WithContext(context.WithValue(r.Context(), principalKey{}, who))
}

func unauthenticated(format string, args ...any) error {
	return fail(api.Error_UNAUTHENTICATED, format, args...)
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
	switch who.token = auth.Token(auth.Bearer(r.Header)); {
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

// firstToken is the admin token that `jobtracker init` made.
func (s *Service) firstToken() *statepb.Token {
	first := s.Credentials().FirstToken
	return &statepb.Token{First: true, Sha256: first.Hash, Info: &api.Token{Id: first.ID, User: firstUser, Role: api.Token_ADMIN,
		Comment: "admin.token", CreateTime: timestamppb.New(first.Created), ExpireTime: timestamppb.New(first.Expires)}}
}

// findToken returns nil for a token that this server has not heard of.
func (s *Service) findToken(id string) *statepb.Token {
	record := s.Unapplied.token(s.Machine.View(), id)
	if record == nil && id == s.Credentials().FirstToken.ID {
		return s.firstToken()
	} else if s.replaced(record) {
		return nil
	}
	return record
}

// replaced reports whether a record is of a first admin token that has logged out, and that the credentials no longer name.
func (s *Service) replaced(record *statepb.Token) bool {
	return record.GetFirst() && record.Info.RevokeTime == nil && record.Info.Id != s.Credentials().FirstToken.ID
}

// checkToken asks the leader about a token that is unknown here, since this server may lag. What it does know
// to be bad stays bad, and what it takes for good the leader checks again.
func (s *Service) checkToken(ctx context.Context, token auth.Token, id string, forwarded bool) (info *api.Token, err error) {
	if record := s.findToken(id); record != nil {
		return verifyToken(record, token)
	}
	c := s.ownCall()
	c.principal.token, c.forwarded = token, forwarded
	_, err = c.atLeader(ctx, errand{
		here: func(ctx context.Context) (err error) {
			if err = s.Raft.Barrier(ctx); err == nil {
				info, err = verifyToken(s.findToken(id), token)
			}
			return err
		},
		there: func(ctx context.Context, address string) error {
			response, err := callServer[api.GetCallerResponse](ctx, c, address, apiconnect.AccessServiceGetCallerProcedure, &api.GetCallerRequest{})
			info = response.GetToken()
			return err
		},
	})
	// The usual words name the servers, and this may be a stranger.
	if err != nil && classify(err).tryAgain() {
		err = fail(classify(err).detail.Reason, "this server does not know the token, and has no leader to ask")
	}
	return info, err
}

// verifyToken takes a token, or a pass for it that has been checked.
func verifyToken(record *statepb.Token, token auth.Token) (*api.Token, error) {
	if record == nil || !auth.IsCallerTicket(string(token)) && subtle.ConstantTimeCompare(record.Sha256, token.Hash()) != 1 {
		return nil, unauthenticated("this cluster does not know the token; ask an admin for one")
	}
	return record.Info, checkTokenLife(record.Info)
}

func checkTokenLife(info *api.Token) error {
	if info.RevokeTime != nil {
		return unauthenticated("token %s has been revoked; ask an admin for another", info.Id)
	} else if expiry := info.ExpireTime.AsTime(); !time.Now().Before(expiry) {
		return unauthenticated("token %s expired at %s; ask an admin for another", info.Id, expiry.Format(time.RFC3339))
	}
	return nil
}

// stillValid fails if a credential that was let in has since been revoked, has expired or has logged out.
func (s *Service) stillValid(who principal) error {
	switch {
	case who.info != nil:
		record := s.findToken(who.info.Id)
		return cmp.Or(checkTokenLife(cmp.Or(record.GetInfo(), who.info)), s.checkSession(who.narrowing.Session, record))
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
		who, _ := r.Context().Value(principalKey{}).(principal)
		if who.info == nil {
			next.ServeHTTP(w, r)
			return
		}
		ctx, cancel := context.WithCancel(r.Context())
		watched := make(chan struct{})
		go func() {
			defer close(watched)
			for s.pause(ctx, nil, streamRecheck) {
				if s.stillValid(who) != nil {
					cancel()
					nodeStream{controller: http.NewResponseController(w)}.Interrupt()
				}
			}
		}()
		defer func() { cancel(); <-watched }()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}
