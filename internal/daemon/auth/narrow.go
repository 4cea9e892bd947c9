package auth

import "net/http"

const (
	headerSession      = "Jobtracker-Session"
	headerWithoutAdmin = "Jobtracker-Without-Admin"
)

// Narrowing travels beside a token for which something weaker was shown, such as a cookie.
// It can only take rights away, so it needs no proof.
type Narrowing struct {
	// Session is the mark of a web session, which ends before its token does.
	Session string
	// WithoutAdmin makes an admin's token a user's.
	WithoutAdmin bool
}

// NarrowingOf undoes Set.
func NarrowingOf(header http.Header) Narrowing {
	return Narrowing{Session: header.Get(headerSession), WithoutAdmin: header.Get(headerWithoutAdmin) != ""}
}

// Set puts it in a request's headers.
func (n Narrowing) Set(header http.Header) {
	if n.Session != "" {
		header.Set(headerSession, n.Session)
	}
	if n.WithoutAdmin {
		header.Set(headerWithoutAdmin, "1")
	}
}
