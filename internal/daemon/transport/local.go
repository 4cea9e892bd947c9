package transport

import (
	"net"
	"net/http"
)

// LocalOnly guards a process that has no credentials from web pages open on the same machine. It refuses
// a Host that is not loopback, which is how DNS rebinding arrives, and posts from another origin.
func LocalOnly(next http.Handler) http.Handler {
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := r.Host
		if _, _, err := net.SplitHostPort(host); err != nil {
			host += ":80"
		}
		if CheckLoopback(host) != nil {
			http.Error(w, "with --insecure, only a loopback address or localhost is accepted as Host", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	}))
}
