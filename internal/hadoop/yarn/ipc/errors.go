package ipc

import (
	"errors"
	"fmt"

	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

// Class is the full name of a Java exception. A client throws that class, and decides by it whether to try again.
type Class string

// A client gives up at once on these.
const (
	YarnException Class = "org.apache.hadoop.yarn.exceptions.YarnException"
	AccessControl Class = "org.apache.hadoop.security.AccessControlException"
	InvalidToken  Class = "org.apache.hadoop.security.token.SecretManager$InvalidToken"
	// Unsupported is unchecked, because Hadoop's own class for a missing method is an IOException, on which clients fail over without end.
	Unsupported Class = "java.lang.UnsupportedOperationException"
)

const (
	// Standby sends a client to the next ResourceManager.
	Standby Class = "org.apache.hadoop.ipc.StandbyException"
	// Retriable makes a client ask the same server again.
	Retriable Class = "org.apache.hadoop.ipc.RetriableException"
)

// Error is an exception as it crosses the wire.
type Error struct {
	Class   Class
	Message string

	detail yarnpb.RpcErrorCode
}

func (e *Error) Error() string { return e.Message }

// Errorf makes an *Error.
func Errorf(class Class, format string, args ...any) error {
	return &Error{Class: class, Message: fmt.Sprintf(format, args...)}
}

// ClassOf is the class that a client gets for err: that of the *Error within it, or else YarnException.
func ClassOf(err error) Class {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Class
	}
	return YarnException
}

func refusal(detail yarnpb.RpcErrorCode, class Class, format string, args ...any) error {
	return &Error{Class: class, Message: fmt.Sprintf(format, args...), detail: detail}
}

func malformed(format string, args ...any) error {
	return refusal(yarnpb.RpcErrorCode_FATAL_INVALID_RPC_HEADER, YarnException, format, args...)
}

func detailOf(err error, otherwise yarnpb.RpcErrorCode) yarnpb.RpcErrorCode {
	if e, ok := errors.AsType[*Error](err); ok && e.detail != 0 {
		return e.detail
	}
	return otherwise
}
