// Package account decides which system account a user's tasks run as, and what they inherit of the node's environment.
package account

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// DefaultFallback is the account of users who have none on the node.
	DefaultFallback = "nobody"
	// rememberFor is how long a change to the system's accounts can go unnoticed.
	rememberFor   = 30 * time.Second
	maxRemembered = 10_000
	// lookupLimit bounds the wait for a directory service.
	lookupLimit = 10 * time.Second
)

// harmless are the variables that every task inherits. They say where things are, and hold no secret.
var harmless = []string{"PATH", "LANG", "LANGUAGE", "LC_*", "TZ", "JAVA_HOME", "HADOOP_HOME", "HADOOP_CONF_DIR",
	"HADOOP_COMMON_HOME", "HADOOP_HDFS_HOME", "HADOOP_MAPRED_HOME", "HADOOP_YARN_HOME",
	"AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"}

// Policy is the operator's choice.
type Policy struct {
	// Fallback is the account of users who have none here; with FallbackOnly, it is everybody's.
	Fallback     string
	FallbackOnly bool
	// AllowRoot lets tasks run with user ID 0.
	AllowRoot bool
	// PassEnv names more variables to inherit. A * stands for any text.
	PassEnv []string
}

// Account is whom a task runs as.
type Account struct {
	Name string
	// Credential is nil for this process's own account.
	Credential *syscall.Credential
	// Env is all that a task inherits.
	Env []string
}

// Accounts applies a Policy. It is safe for concurrent use.
type Accounts struct {
	policy    Policy
	inherited []string

	mu    sync.Mutex
	known map[string]Account
	since time.Time
}

// New checks the policy against this system. A process that is not root has only its own account to give.
func New(ctx context.Context, policy Policy) (*Accounts, error) {
	a := &Accounts{policy: policy}
	for _, pattern := range policy.PassEnv {
		if _, err := path.Match(pattern, ""); err != nil || strings.Contains(pattern, "=") {
			return nil, fmt.Errorf("--task-env takes the name of a variable or a pattern such as AWS_*, not %.80q", pattern)
		}
	}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if slices.ContainsFunc(slices.Concat(harmless, policy.PassEnv), func(pattern string) bool { ok, _ := path.Match(pattern, name); return ok }) {
			a.inherited = append(a.inherited, entry)
		}
	}
	if os.Geteuid() != 0 {
		if own := a.own(); policy.Fallback != "" && policy.Fallback != own.Name && policy.Fallback != strconv.Itoa(os.Geteuid()) {
			return nil, fmt.Errorf("only root can run tasks as %q; start the node manager as root, or leave out --task-user", policy.Fallback)
		}
		return a, nil
	}
	if a.policy.Fallback == "" {
		a.policy.Fallback = DefaultFallback
	}
	_, err := a.Fallback(ctx)
	return a, err
}

func (a *Accounts) own() Account {
	current, err := user.Current()
	if err != nil {
		current = &user.User{Username: strconv.Itoa(os.Geteuid()), HomeDir: os.Getenv("HOME")}
	}
	return a.describe(current, nil)
}

func (a *Accounts) describe(u *user.User, credential *syscall.Credential) Account {
	env := slices.Clone(a.inherited)
	for name, value := range map[string]string{"HOME": u.HomeDir, "USER": u.Username, "LOGNAME": u.Username} {
		named := func(entry string) bool { return strings.HasPrefix(entry, name+"=") }
		if credential != nil || !slices.ContainsFunc(env, named) {
			env = append(slices.DeleteFunc(env, named), name+"="+value)
		}
	}
	return Account{Name: u.Username, Credential: credential, Env: env}
}

// Fallback returns the account of a user who has none.
func (a *Accounts) Fallback(ctx context.Context) (Account, error) { return a.For(ctx, "") }

// For returns the account for a job's user.
func (a *Accounts) For(ctx context.Context, name string) (Account, error) {
	a.mu.Lock()
	if time.Since(a.since) > rememberFor || len(a.known) >= maxRemembered {
		a.known, a.since = map[string]Account{}, time.Now()
	}
	account, ok := a.known[name]
	a.mu.Unlock()
	if ok {
		return account, nil
	}
	account, err := a.choose(ctx, name)
	if err == nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.known[name] = account
	}
	return account, err
}

func (a *Accounts) choose(ctx context.Context, name string) (Account, error) {
	if os.Geteuid() != 0 {
		return a.own(), nil
	}
	if name != "" && !a.policy.FallbackOnly {
		// A user who is called 1000 does not get the account with that number.
		found, credential, err := lookup(ctx, name)
		if err == nil && found.Username == name && (credential.Uid != 0 || a.policy.AllowRoot) {
			return a.describe(found, unlessRoot(credential)), nil
		} else if err != nil && !errors.Is(err, errUnknown) {
			return Account{}, err
		}
	}
	found, credential, err := lookup(ctx, a.policy.Fallback)
	switch {
	case errors.Is(err, errUnknown):
		return Account{}, fmt.Errorf("this system has no account %q to run tasks as; name one with --task-user", a.policy.Fallback)
	case err != nil:
		return Account{}, err
	case credential.Uid == 0 && !a.policy.AllowRoot:
		return Account{}, fmt.Errorf("--task-user %s would run tasks as root; add --allow-root if you mean that", a.policy.Fallback)
	}
	return a.describe(found, unlessRoot(credential)), nil
}

func unlessRoot(credential *syscall.Credential) *syscall.Credential {
	if credential.Uid == 0 {
		return nil
	}
	return credential
}

var errUnknown = errors.New("no such account")

// lookup takes a name or a number. A static binary reads only /etc/passwd, so it asks getent about the rest, such as LDAP's.
func lookup(ctx context.Context, name string) (*user.User, *syscall.Credential, error) {
	found, err := user.Lookup(name)
	if err != nil {
		found, err = user.LookupId(name)
	}
	var groups []string
	if err == nil {
		groups, err = found.GroupIds()
	} else {
		found, groups, err = askSystem(ctx, name)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot look up the account %q: %w", name, err)
	}
	var ids []uint32
	for _, text := range append([]string{found.Uid, found.Gid}, groups...) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return nil, nil, fmt.Errorf("the account %q has the ID %q, which is not a number", name, text)
		}
		ids = append(ids, uint32(id))
	}
	return found, &syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: ids[2:]}, nil
}

func askSystem(ctx context.Context, name string) (*user.User, []string, error) {
	const notFound = 2 // getent's exit status
	if strings.HasPrefix(name, "-") {
		return nil, nil, errUnknown
	}
	ctx, cancel := context.WithTimeout(ctx, lookupLimit)
	defer cancel()
	line, err := exec.CommandContext(ctx, "getent", "passwd", name).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); errors.Is(err, exec.ErrNotFound) || ok && exit.ExitCode() == notFound {
		return nil, nil, errUnknown
	}
	fields := strings.Split(strings.TrimSpace(string(line)), ":")
	if err != nil || len(fields) != 7 {
		return nil, nil, errors.Join(errors.New("getent gives no answer"), err)
	}
	groups, err := exec.CommandContext(ctx, "id", "-G", "--", fields[0]).Output()
	return &user.User{Username: fields[0], Uid: fields[2], Gid: fields[3], HomeDir: fields[5]}, strings.Fields(string(groups)), err
}
