package rpc

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/control/leader"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/inprocess"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/internal/store/replica"
	"example.com/jobtracker/raftnode"
	"example.com/jobtracker/rpc/admission"
)

// apiError is an error with its reason.
type apiError struct{ detail *api.Error }

func (e apiError) Error() string { return e.detail.Message }

func fail(reason api.Error_Reason, format string, args ...any) apiError {
	return apiError{&api.Error{Reason: reason, Message: strings.ToValidUTF8(fmt.Sprintf(format, args...), "?")}}
}

func (e apiError) retryAfter(d time.Duration) apiError {
	e.detail.RetryAfter = durationpb.New(d)
	return e
}

// tryAgain reports whether nothing changed, and the same call may yet succeed.
func (e apiError) tryAgain() bool {
	return e.detail.Reason >= api.Error_NO_QUORUM && e.detail.Reason < api.Error_OUTCOME_UNKNOWN
}

// classify gives any error its reason.
func classify(err error) apiError {
	var known apiError
	var refusal leader.Refusal
	var busy *admission.Refusal
	switch {
	case errors.As(err, &busy):
		return fail(api.Error_OVERLOADED, "%s", busy.Message).retryAfter(busy.RetryAfter)
	case errors.As(err, &known):
		return known
	case errors.As(err, &refusal):
		return apiError{refusal.Detail}
	case errors.Is(err, raftnode.ErrOutcomeUnknown):
		return fail(api.Error_OUTCOME_UNKNOWN, "%v", err)
	case errors.Is(err, raftnode.ErrNotLeader), errors.Is(err, leader.ErrTermOver), errors.Is(err, store.ErrNotLeading):
		return fail(api.Error_NOT_LEADER, "%v", err)
	case errors.Is(err, raftnode.ErrOverloaded):
		return fail(api.Error_OVERLOADED, "%v", err).retryAfter(100 * time.Millisecond)
	case errors.Is(err, raftnode.ErrTooLarge):
		return fail(api.Error_TOO_LARGE, "%v", err)
	case errors.Is(err, raftnode.ErrUnknownServer):
		return fail(api.Error_NOT_FOUND, "%v", err)
	case errors.Is(err, raftnode.ErrRefused):
		return fail(api.Error_WRONG_STATE, "%v", err)
	case errors.Is(err, store.ErrNoSuchContent), errors.Is(err, store.ErrInputGone):
		return fail(api.Error_NOT_FOUND, "%v", err)
	case errors.Is(err, auth.ErrOtherKey):
		return fail(api.Error_WRONG_STATE, "%v", err)
	case errors.Is(err, replica.ErrDiskFull), errors.As(err, new(*store.ShareSpent)):
		return fail(api.Error_LIMIT_REACHED, "%v", err)
	case errors.Is(err, replica.ErrMismatch), errors.Is(err, replica.ErrInvalid), errors.Is(err, store.ErrInputEnd):
		return fail(api.Error_INVALID, "%v", err)
	}
	return fail(api.Error_UNAVAILABLE, "%v", err)
}

func codeOf(reason api.Error_Reason) connect.Code {
	switch reason {
	case api.Error_INVALID, api.Error_TOO_LARGE, api.Error_EXCEEDS_RESOURCES:
		return connect.CodeInvalidArgument
	case api.Error_NOT_FOUND, api.Error_EXPIRED, api.Error_UNKNOWN_QUEUE:
		return connect.CodeNotFound
	case api.Error_DENIED:
		return connect.CodePermissionDenied
	case api.Error_UNAUTHENTICATED:
		return connect.CodeUnauthenticated
	case api.Error_CONFLICT:
		return connect.CodeAlreadyExists
	case api.Error_EVENT_GAP:
		return connect.CodeOutOfRange
	case api.Error_OVERLOADED:
		return connect.CodeResourceExhausted
	case api.Error_NO_QUORUM, api.Error_NOT_LEADER, api.Error_UNAVAILABLE:
		return connect.CodeUnavailable
	case api.Error_OUTCOME_UNKNOWN:
		return connect.CodeUnknown
	}
	return connect.CodeFailedPrecondition
}

// toWire returns the error that a caller gets.
func toWire(err error) *connect.Error {
	c := classify(err).redacted()
	wire := connect.NewError(codeOf(c.detail.Reason), c)
	if detail, err := connect.NewErrorDetail(c.detail); err == nil {
		wire.AddDetail(detail)
	}
	if wait := c.detail.RetryAfter; wait != nil {
		wire.Meta().Set("Retry-After", fmt.Sprint(wait.Seconds+1))
	}
	return wire
}

// fromWire reads another server's answer. With no reason in it, the call may or may not have arrived.
func fromWire(err error, address string, arrived bool) apiError {
	if detail := inprocess.Detail(err); detail != nil {
		return apiError{detail}
	}
	if connect.CodeOf(err) == connect.CodeUnimplemented {
		return fail(api.Error_VERSION_MISMATCH, "this call needs cluster version 2, and the leader at %s runs an older release; upgrade every member, then run `jobtracker cluster upgrade --finalize`", address)
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("it stopped being the leader")
	}
	if arrived {
		return fail(api.Error_OUTCOME_UNKNOWN, "the leader at %s did not answer: %v", address, err)
	}
	return fail(api.Error_NOT_LEADER, "the leader at %s cannot be reached: %v", address, err)
}

func unauthenticated(format string, args ...any) error {
	return fail(api.Error_UNAUTHENTICATED, format, args...)
}

// writeError answers outside a Connect handler, in the protocol of the request or else as JSON.
func writeError(w http.ResponseWriter, r *http.Request, err error) {
	_ = connect.NewErrorWriter().Write(w, r, toWire(err)) // The caller has gone.
}

// refuse is writeError for a route that may be an edge's.
func (s *Service) refuse(w http.ResponseWriter, r *http.Request, err error) {
	if write := s.edgeErrors[r.Pattern]; write != nil {
		write(w, toWire(err))
	} else {
		writeError(w, r, err)
	}
}

// redacted is for a refusal in which the state machine quotes an attempt's diagnostics.
func (e apiError) redacted() apiError {
	if message := auth.RedactText(e.detail.Message); message != e.detail.Message {
		e.detail = proto.CloneOf(e.detail)
		e.detail.Message = message
	}
	return e
}
