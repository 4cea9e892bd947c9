// Package account decides which system account a user's tasks run as, and what they inherit of the node's environment.
package account

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"example.com/jobtracker/internal/executor/passwd"
	"example.com/jobtracker/internal/storage"
)

const (
	// DefaultFallback is the account of users who have none on the node, for a job that brings no ID.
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
	"AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_*", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
	"AWS_USE_FIPS_ENDPOINT", "AWS_USE_DUALSTACK_ENDPOINT", "AWS_EC2_METADATA_*", "AWS_MAX_ATTEMPTS", "AWS_RETRY_MODE",
	"AWS_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"}

// Policy is the operator's choice.
type Policy struct {
	// Fallback is the account of users who have none here; with FallbackOnly, it is everybody's.
	// With neither, each such user runs under the ID that the cluster has assigned.
	Fallback     string
	FallbackOnly bool
	// AllowRoot lets tasks run with user ID 0.
	AllowRoot bool
	// PassEnv names more variables to inherit. A * stands for any text.
	PassEnv []string
	// OnlyUsers, if any are named, are the users whose jobs the node takes. Everyone stands for all.
	OnlyUsers []string
}

// Everyone, among a Policy's OnlyUsers, lifts the restriction.
const Everyone = "*"

// Account is whom a task runs as.
type Account struct {
	Name string
	// Credential is nil for this process's own account.
	Credential *syscall.Credential
	// Env is all that a task inherits.
	Env []string
	// Assigned says that the system does not know it, so that each task must be given its name and a home.
	Assigned bool
}

// Accounts applies a Policy. It is safe for concurrent use.
type Accounts struct {
	policy    Policy
	inherited []string
	// assigns says that the operator has named no account for users who have none.
	assigns bool
	// spareDir records the spare IDs that are given out.
	spareDir string

	mu    sync.Mutex
	known map[identity]Account
	since time.Time
	// assigned has the user of each ID that has been given to one with no account.
	assigned map[uint32]string
}

// identity is a job's user, with the ID that the cluster has assigned to them, or 0.
type identity struct {
	user string
	id   uint32
}

// New checks the policy against this system. A process that is not root has only its own account to give.
// It makes the folder spareDir only if a user's assigned ID cannot be used here.
func New(ctx context.Context, policy Policy, spareDir string) (*Accounts, error) {
	a := &Accounts{policy: policy, spareDir: spareDir, assigned: map[uint32]string{}, assigns: policy.Fallback == "" && !policy.FallbackOnly}
	for _, pattern := range policy.PassEnv {
		if _, err := path.Match(pattern, ""); err != nil || strings.Contains(pattern, "=") {
			return nil, fmt.Errorf("--task-env takes the name of a variable or a pattern such as AWS_*, not %.80q", pattern)
		}
	}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		for _, pattern := range slices.Concat(harmless, policy.PassEnv) {
			if matches, _ := path.Match(pattern, name); matches {
				a.inherited = append(a.inherited, entry)
				break
			}
		}
	}
	a.inherited = storage.NoteWithheld(a.inherited)
	if os.Geteuid() != 0 {
		if own := a.own(); policy.Fallback != "" && policy.Fallback != own.Name && policy.Fallback != strconv.Itoa(os.Geteuid()) {
			return nil, fmt.Errorf("only root can run tasks as %q; start the node manager as root, or leave out --task-user", policy.Fallback)
		}
		return a, nil
	}
	a.policy.Fallback = cmp.Or(a.policy.Fallback, DefaultFallback)
	_, err := a.Fallback(ctx)
	return a, err
}

// Served returns, sorted, the users whose jobs the node takes, or nil for all. If tasks could read the node's keys,
// those are only the users who are named, and the one whose account this is.
func (p Policy) Served(keysInReach bool) []string {
	users := slices.Clone(p.OnlyUsers)
	if keysInReach {
		users = append(users, OwnName())
	}
	if slices.Contains(users, Everyone) {
		return nil
	}
	slices.Sort(users)
	return slices.Compact(users)
}

// OwnName is the name of this process's account.
func OwnName() string { return new(Accounts).own().Name }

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

// Fallback returns the account of a user who has neither one nor an ID.
func (a *Accounts) Fallback(ctx context.Context) (Account, error) { return a.For(ctx, "", 0) }

// For returns the account for a job's user, to whom the cluster has assigned an ID, unless that is 0.
func (a *Accounts) For(ctx context.Context, name string, id uint32) (Account, error) {
	who := identity{name, id}
	a.mu.Lock()
	if time.Since(a.since) > rememberFor || len(a.known) >= maxRemembered {
		a.known, a.since = map[identity]Account{}, time.Now()
	}
	account, ok := a.known[who]
	a.mu.Unlock()
	if ok {
		return account, nil
	}
	account, err := a.choose(ctx, name, id)
	if err == nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.known[who] = account
		if account.Assigned {
			a.assigned[account.Credential.Uid] = name
		}
	}
	return account, err
}

func (a *Accounts) choose(ctx context.Context, name string, id uint32) (Account, error) {
	if os.Geteuid() != 0 {
		return a.own(), nil
	}
	if name != "" && !a.policy.FallbackOnly {
		// A user who is called 1000 does not get the account with that number, nor anyone an account that was made for another.
		found, credential, err := lookup(ctx, name)
		if err == nil && found.Username == name && found.Name != passwd.Comment && (credential.Uid != 0 || a.policy.AllowRoot) {
			return a.describe(found, unlessRoot(credential)), nil
		} else if err != nil && !errors.Is(err, errUnknown) {
			return Account{}, err
		}
	}
	if a.assigns && id != 0 {
		return a.assign(ctx, name, id)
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
