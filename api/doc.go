// Package api is jobtracker's public protocol: the messages generated from the
// .proto files under jobtracker/v1, and the headers and routes beside them.
// Most programs use it through package client.
package api

// ProtocolVersion is the version of the protocol that this package describes.
const ProtocolVersion = 1

// Headers of a request.
const (
	// HeaderProtocol states the caller's protocol version. None means 1.
	HeaderProtocol = "Jobtracker-Protocol"
	// HeaderRequestID makes a call that changes something safe to repeat: for five
	// minutes, a call with the same ID gets the first one's result.
	HeaderRequestID = "Jobtracker-Request-Id"
	// HeaderUser and HeaderGroups, a comma list, name the caller to a server that
	// runs with --insecure.
	HeaderUser   = "Jobtracker-User"
	HeaderGroups = "Jobtracker-Groups"
)

// HeaderLeader, in a response, is the leader's address if another server answered.
const HeaderLeader = "Jobtracker-Leader"

// FilesPath, followed by a SHA-256, is where the bytes of a leased file are PUT.
// The answer is 204, or an error in Connect's JSON form.
const FilesPath = "/v1/files/"

// Ended reports whether a job in this state has ended.
func (s Job_State) Ended() bool {
	return s == Job_SUCCEEDED || s == Job_FAILED || s == Job_KILLED
}
