// Package client is jobtracker's Go SDK. Its types are the messages of package api.
//
// A Client needs the address of one server. It finds the leader, learns the other servers and
// follows failovers. Every call that changes something carries one request ID through all its
// tries, so the change is made at most once. A failed call returns an error in exactly one of three
// classes, [ErrRefused], [ErrTryAgain] and [ErrOutcomeUnknown], unless its context ended first or
// a local file could not be read. A log that is not whole ends in [ErrLogIncomplete].
//
// Wherever a call names a job, its bare sequence number will do, and so will "last".
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/user"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/serverlist"
)

const (
	defaultRetryFor = 15 * time.Second
	// maxRetryFor is well within the five minutes for which servers remember a request ID.
	maxRetryFor = time.Minute
	// firstContactFor is shorter, since a cluster that has never answered is most often a wrong address.
	firstContactFor = 3 * time.Second
)

// Config says where a cluster is and who calls it. Only Servers is required.
type Config struct {
	// Servers lists HOST:PORT addresses. The port defaults to 8021.
	Servers []string
	Token   string
	// CAFile is the path of the cluster's CA certificate. Without one the client speaks plain
	// HTTP, and only to loopback addresses. It is read for each new connection, so it can be replaced in a rotation.
	CAFile string
	// User and Groups name the caller to servers that run with --insecure. If User is empty,
	// they default to this process's user and its groups.
	User   string
	Groups []string
	// RetryFor is how long a call keeps starting new tries, at most a minute. The default is 15
	// seconds, or 3 until some server has answered this client. A negative value means one try.
	RetryFor time.Duration
	// OnTrouble, if set, is told why a call has been failing for two seconds, while it carries on.
	OnTrouble func(error)
	// Pinned sends every call to the one address in Servers, which forwards it if need be.
	Pinned bool
	// Dial replaces the TCP dialer.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// ConfigFromEnv reads JOBTRACKER_SERVERS (a comma list), JOBTRACKER_TOKEN and JOBTRACKER_CA, and
// JOBTRACKER_USER and JOBTRACKER_GROUPS.
func ConfigFromEnv() Config {
	list := func(name string) []string {
		return strings.FieldsFunc(os.Getenv(name), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	}
	return Config{
		Servers: list("JOBTRACKER_SERVERS"),
		User:    os.Getenv("JOBTRACKER_USER"),
		Groups:  list("JOBTRACKER_GROUPS"),
		Token:   strings.TrimSpace(os.Getenv("JOBTRACKER_TOKEN")),
		CAFile:  os.Getenv("JOBTRACKER_CA"),
	}
}

// Client calls one cluster. It is safe for concurrent use.
type Client struct {
	config Config
	http   *http.Client
	scheme string
	header http.Header
	routes routes
	// stubs holds a Connect client for each server and method.
	stubs sync.Map
}

// New checks the configuration. It makes no connection.
func New(config Config) (*Client, error) {
	switch {
	case len(config.Servers) == 0:
		return nil, errors.New("no servers are configured; set JOBTRACKER_SERVERS to a comma list of HOST:PORT")
	case config.Pinned && len(config.Servers) > 1:
		return nil, fmt.Errorf("a pinned client takes one server, not %d", len(config.Servers))
	case config.RetryFor > maxRetryFor:
		return nil, fmt.Errorf("calls may be retried for at most %s, not %s", maxRetryFor, config.RetryFor)
	}
	c := &Client{config: config, scheme: "http://"}
	c.routes = routes{plain: config.CAFile == "", checks: map[string]check{}}
	var seeds []string
	for _, server := range config.Servers {
		address, err := parseAddress(server)
		if err != nil {
			return nil, err
		}
		if c.routes.unusable(address) {
			return nil, fmt.Errorf("%s is not a loopback address, so the cluster's CA certificate is needed; set JOBTRACKER_CA to its path", address)
		}
		seeds = append(seeds, address)
	}
	c.routes.List = serverlist.New(seeds)

	// HTTP/1.1, so that giving up on a try also gives up its connection, which may be dead.
	transport := &http.Transport{
		DialContext:         config.Dial,
		MaxIdleConnsPerHost: 1024,
		IdleConnTimeout:     time.Minute,
	}
	if config.Dial == nil {
		transport.DialContext = (&net.Dialer{Timeout: 3 * time.Second}).DialContext
	}
	if !c.routes.plain {
		trust, err := newAuthority(config.CAFile)
		if err != nil {
			return nil, err
		}
		c.scheme, transport.DialTLSContext = "https://", trust.secure(transport.DialContext)
	}
	c.http = &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	var err error
	if c.header, err = identify(config); err != nil {
		return nil, err
	}
	return c, nil
}

// Close drops the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

func identify(config Config) (http.Header, error) {
	name, groups := config.User, config.Groups
	if name == "" {
		var own []string
		name, own = processUser()
		if len(groups) == 0 {
			groups = own
		}
	}
	if !utf8.ValidString(config.Token) {
		return nil, errors.New("the token is not UTF-8 text; if it comes from a file, save that as UTF-8, not UTF-16")
	}
	header := http.Header{}
	for key, value := range map[string]string{
		api.HeaderProtocol: strconv.Itoa(api.ProtocolVersion),
		api.HeaderUser:     name,
		api.HeaderGroups:   strings.Join(groups, ","),
		"Authorization":    config.Token,
	} {
		if strings.ContainsFunc(value, unicode.IsControl) {
			return nil, errors.New("the token, user or groups hold a control character, such as a line break")
		}
		if value != "" {
			header.Set(key, value)
		}
	}
	if config.Token != "" {
		header.Set("Authorization", "Bearer "+config.Token)
	}
	return header, nil
}

func processUser() (name string, groups []string) {
	name = cmp.Or(os.Getenv("USER"), strconv.Itoa(os.Getuid()))
	current, err := user.Current()
	if err != nil {
		return name, nil
	}
	ids, _ := current.GroupIds() // with no group database, the user has no groups
	for _, id := range ids {
		if group, err := user.LookupGroupId(id); err == nil {
			groups = append(groups, group.Name)
		}
	}
	return current.Username, groups
}

func parseAddress(text string) (string, error) {
	address := strings.TrimSuffix(strings.TrimSpace(text), "/")
	address = strings.TrimPrefix(strings.TrimPrefix(address, "http://"), "https://")
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = strings.Trim(address, "[]"), "8021"
	}
	number, err := strconv.ParseUint(port, 10, 16)
	badHost := host == "" || strings.ContainsAny(host, "/@?#, \t") || strings.Contains(host, ":") && net.ParseIP(host) == nil
	if err != nil || number == 0 || badHost {
		return "", fmt.Errorf("%q is not a server's address; write HOST:PORT, such as 127.0.0.1:8021", text)
	}
	return net.JoinHostPort(host, port), nil
}

func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
