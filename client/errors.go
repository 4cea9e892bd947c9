package client

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
)

// The three classes of error.
var (
	// ErrRefused means that nothing changed, and that the same call would be refused again.
	ErrRefused = errors.New("refused")
	// ErrTryAgain means that nothing changed, and that the same call may succeed later.
	ErrTryAgain = errors.New("try again")
	// ErrOutcomeUnknown means that the change may or may not have been made. A submission
	// with a key or a reserved ID is safe to repeat.
	ErrOutcomeUnknown = errors.New("outcome unknown")
)

// The reasons for a refusal, which [api.Error_Reason] describes.
var (
	ErrInvalid          = sentinel(api.Error_INVALID, "invalid request")
	ErrNotFound         = sentinel(api.Error_NOT_FOUND, "not found")
	ErrExpired          = sentinel(api.Error_EXPIRED, "job expired")
	ErrUnknownQueue     = sentinel(api.Error_UNKNOWN_QUEUE, "unknown queue")
	ErrQueueStopped     = sentinel(api.Error_QUEUE_STOPPED, "queue stopped")
	ErrDenied           = sentinel(api.Error_DENIED, "denied")
	ErrExceedsResources = sentinel(api.Error_EXCEEDS_RESOURCES, "task too large")
	ErrConflict         = sentinel(api.Error_CONFLICT, "key or ID belongs to another job")
	ErrTooLarge         = sentinel(api.Error_TOO_LARGE, "request too large")
	ErrLimitReached     = sentinel(api.Error_LIMIT_REACHED, "limit reached")
	ErrFileMissing      = sentinel(api.Error_FILE_MISSING, "file not uploaded")
	ErrWrongState       = sentinel(api.Error_WRONG_STATE, "wrong state")
	ErrVersionMismatch  = sentinel(api.Error_VERSION_MISMATCH, "protocol versions differ")
	ErrEventGap         = sentinel(api.Error_EVENT_GAP, "events no longer kept")
	ErrUnauthenticated  = sentinel(api.Error_UNAUTHENTICATED, "not authenticated")
)

// The reasons to try again.
var (
	ErrNoQuorum    = sentinel(api.Error_NO_QUORUM, "no quorum")
	ErrNotLeader   = sentinel(api.Error_NOT_LEADER, "not the leader")
	ErrOverloaded  = sentinel(api.Error_OVERLOADED, "overloaded")
	ErrUnavailable = sentinel(api.Error_UNAVAILABLE, "unavailable")
)

func sentinel(reason api.Error_Reason, message string) error {
	return &Error{Reason: reason, Message: message}
}

// Error is a failed call. With errors.Is it matches the sentinels of its reason and its class.
type Error struct {
	Reason  api.Error_Reason
	Message string

	retryAfter time.Duration
	// answered says that these are a server's own words.
	answered bool
	cause    error
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the context's error, if that ended the call.
func (e *Error) Unwrap() error { return e.cause }

// Is matches sentinels.
func (e *Error) Is(target error) bool {
	var other *Error
	return target == e.class() || errors.As(target, &other) && other.Reason == e.Reason
}

// class goes by ranges of numbers, so that it also sorts reasons newer than this package.
func (e *Error) class() error {
	switch {
	case e.Reason >= api.Error_OUTCOME_UNKNOWN:
		return ErrOutcomeUnknown
	case e.Reason >= api.Error_NO_QUORUM:
		return ErrTryAgain
	}
	return ErrRefused
}

// ResultError returns the error of one item in a batch, or nil if it succeeded.
func ResultError(result *api.JobResult) error {
	if result.GetError() == nil {
		return nil
	}
	return fromDetail(result.GetError())
}

func fromDetail(detail *api.Error) *Error {
	return &Error{Reason: detail.GetReason(), Message: detail.GetMessage(), retryAfter: detail.GetRetryAfter().AsDuration(), answered: true}
}

// classify turns the failure of one try into an Error. inDoubt says that a change may have reached the server.
func classify(err error, address string, inDoubt bool) *Error {
	var (
		known     *Error
		call      *connect.Error
		untrusted *tls.CertificateVerificationError
	)
	switch {
	case errors.As(err, &known):
		return known
	case errors.As(err, &untrusted):
		return &Error{Reason: api.Error_UNAUTHENTICATED, Message: fmt.Sprintf("the CA certificate does not vouch for %s: %v", address, untrusted.Err)}
	case errors.Is(err, http.ErrSchemeMismatch):
		return &Error{Reason: api.Error_UNAUTHENTICATED, Message: address + " speaks plain HTTP, as with --insecure; leave out the CA certificate"}
	case errors.As(err, &call):
		for _, detail := range call.Details() {
			if value, _ := detail.Value(); value != nil {
				if detail, ok := value.(*api.Error); ok {
					return fromDetail(detail)
				}
			}
		}
		if reason, ok := refusalCodes[call.Code()]; ok {
			if connect.IsWireError(call) {
				return &Error{Reason: reason, Message: call.Message(), answered: true}
			}
			if call.Code() == connect.CodeUnimplemented {
				return &Error{Reason: reason, Message: address + " is not a jobtracker server, or is too old for this call"}
			}
		}
	}
	failure := &Error{Reason: api.Error_UNAVAILABLE, Message: address + ": " + rootCause(err)}
	if inDoubt {
		failure.Reason = api.Error_OUTCOME_UNKNOWN
	}
	return failure
}

// refusalCodes covers errors that arise in front of the services, and so have no detail.
var refusalCodes = map[connect.Code]api.Error_Reason{
	connect.CodeInvalidArgument:   api.Error_INVALID,
	connect.CodeNotFound:          api.Error_NOT_FOUND,
	connect.CodePermissionDenied:  api.Error_DENIED,
	connect.CodeResourceExhausted: api.Error_TOO_LARGE,
	connect.CodeUnimplemented:     api.Error_VERSION_MISMATCH,
	connect.CodeUnauthenticated:   api.Error_UNAUTHENTICATED,
}

// rootCause drops the layers that only repeat the address.
func rootCause(err error) string {
	var (
		op      *net.OpError
		request *url.Error
		call    *connect.Error
	)
	switch {
	case errors.As(err, &op):
		if inner := errors.Unwrap(op.Err); inner != nil {
			return inner.Error()
		}
		return op.Err.Error()
	case errors.As(err, &request):
		return request.Err.Error()
	case errors.As(err, &call):
		return call.Message()
	}
	return err.Error()
}
