// Package front serves a cluster's web pages on loopback in plain HTTP, so that a browser on the same machine needs no certificate.
//
// It passes each request to any server that answers, and adds no credential: visitors log in as they would at a server.
// The one exception is its link, whose code logs in the first browser that opens it.
package front

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/serverlist"
	"example.com/jobtracker/internal/daemon/transport"
)

const (
	maxBodyBytes = 64 << 10
	// A server that is paused still accepts connections, so only silence gives it away. A call may wait 3 seconds for a leader.
	connectTimeout, answerTimeout = time.Second, 5 * time.Second
	// securePrefix begins the name of the servers' cookie. Browsers refuse such a name over plain HTTP.
	securePrefix = "__Host-"
	cookiePrefix = "jobtracker-"
)

// Front is a listening front.
type Front struct {
	listener net.Listener
	code     string
	codeUsed atomic.Bool
}

// Listen takes a loopback port: the one given if it is free, and otherwise any.
func Listen(port int) (*Front, error) {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		if listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return nil, fmt.Errorf("listen for the web UI: %w", err)
		}
	}
	return &Front{listener: listener, code: rand.Text()}, nil
}

// URL is where the pages are.
func (f *Front) URL() string { return "http://" + f.listener.Addr().String() }

// Link logs in the first browser that opens it.
func (f *Front) Link() string { return f.URL() + "/login?code=" + f.code }

// Close frees the port.
func (f *Front) Close() { _ = f.listener.Close() } // Serve may have closed it.

// Serve answers until ctx ends. The link logs in with the cluster's Token.
func (f *Front) Serve(ctx context.Context, cluster client.Config) error {
	servers, err := newAnyServer(cluster)
	if err != nil {
		return err
	}
	defer servers.CloseIdleConnections()
	proxy := &httputil.ReverseProxy{
		Transport: servers, Rewrite: secureCookies, ModifyResponse: plainCookies,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, "no server of the cluster answers: "+err.Error(), http.StatusBadGateway)
		},
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: transport.LocalOnly(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
		if r.Method == http.MethodGet && r.URL.Path == "/login" && f.redeem(r.URL.Query().Get("code")) {
			r = loginRequest(r, cluster.Token)
		}
		proxy.ServeHTTP(w, r)
	}))}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(f.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (f *Front) redeem(code string) bool {
	return subtle.ConstantTimeCompare([]byte(code), []byte(f.code)) == 1 && !f.codeUsed.Swap(true)
}

// loginRequest is the login form, filled in.
func loginRequest(r *http.Request, token string) *http.Request {
	form := url.Values{"token": {token}}.Encode()
	login := r.Clone(r.Context())
	login.Method, login.URL.RawQuery, login.Header = http.MethodPost, "", http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
	login.Body, login.ContentLength = io.NopCloser(strings.NewReader(form)), int64(len(form))
	return login
}

func secureCookies(r *httputil.ProxyRequest) {
	r.Out.Header.Del("Cookie")
	for _, cookie := range r.In.Cookies() {
		if strings.HasPrefix(cookie.Name, cookiePrefix) {
			r.Out.AddCookie(&http.Cookie{Name: securePrefix + cookie.Name, Value: cookie.Value})
		}
	}
}

func plainCookies(response *http.Response) error {
	cookies := response.Cookies()
	response.Header.Del("Set-Cookie")
	for _, cookie := range cookies {
		cookie.Name, cookie.Secure = strings.TrimPrefix(cookie.Name, securePrefix), false
		response.Header.Add("Set-Cookie", cookie.String())
	}
	return nil
}

// anyServer sends a request to the server that answered last, and then to each of the others.
type anyServer struct {
	*http.Transport
	scheme  string
	servers *serverlist.List
}

func newAnyServer(cluster client.Config) (*anyServer, error) {
	s := &anyServer{scheme: "http", servers: serverlist.New(cluster.Servers), Transport: &http.Transport{
		DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext, TLSHandshakeTimeout: 2 * connectTimeout, ResponseHeaderTimeout: answerTimeout, DisableCompression: true,
	}}
	if cluster.CAFile != "" {
		pem, err := os.ReadFile(cluster.CAFile)
		if err != nil {
			return nil, err
		}
		s.scheme, s.TLSClientConfig = "https", &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS13}
		s.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem)
	}
	return s, nil
}

func (s *anyServer) RoundTrip(r *http.Request) (response *http.Response, err error) {
	var body []byte
	if r.Body != nil {
		defer r.Body.Close()
		if body, err = io.ReadAll(r.Body); err != nil {
			return nil, err
		}
	}
	// One ID through all tries makes a change happen at most once.
	requestID := rand.Text()
	for _, address := range s.servers.InOrder() {
		try := r.Clone(r.Context())
		try.URL.Scheme, try.URL.Host, try.Body = s.scheme, address, nil
		if len(body) > 0 {
			try.Body = io.NopCloser(bytes.NewReader(body))
		}
		if r.Method == http.MethodPost && r.Header.Get(api.HeaderRequestID) == "" {
			try.Header.Set(api.HeaderRequestID, requestID)
		}
		if response, err = s.Transport.RoundTrip(try); err == nil {
			s.servers.Prefer(address)
			break
		}
		s.servers.Failed(address)
	}
	return response, err
}
