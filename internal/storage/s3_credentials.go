package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awscredentials "github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ssocreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/smithy-go"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// renewalLead is how long before their end credentials are replaced, so that no request outlives them.
const renewalLead = time.Minute

// credentialSource is the one place that a bucket's credentials come from. It remembers them, so
// that they can be cut out of whatever a server says.
type credentialSource struct {
	provider aws.CredentialsProvider // nil for anonymous requests
	name     string                  // for messages

	mu sync.Mutex
	// The previous secrets are kept, since a request signed with them may still be under way.
	current, previous []string
}

// credentialError says why there are no credentials, without the words of whoever was asked for them.
type credentialError struct {
	source string
	cause  string
	// transient is set if the credential service could not be reached, or was busy.
	transient bool
}

func (e credentialError) Error() string {
	return "no AWS credentials came from " + e.source + ": " + e.cause
}

func errHalfAKey(source string) error {
	return credentialError{source: source, cause: "it has only one of the access key ID and the secret key"}
}

// IsExpired leaves the caching to AWS's library.
func (s *credentialSource) IsExpired() bool { return true }

func (s *credentialSource) Retrieve() (credentials.Value, error) {
	return s.RetrieveWithCredContext(nil)
}

func (s *credentialSource) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	if s.provider == nil {
		return credentials.Value{SignerType: credentials.SignatureAnonymous}, nil
	}
	keys, err := s.provider.Retrieve(context.Background())
	if err != nil {
		return credentials.Value{}, s.explain(err)
	}
	// A key that was read from a file into a variable often ends in a line break.
	value := credentials.Value{
		AccessKeyID: strings.TrimSpace(keys.AccessKeyID), SecretAccessKey: strings.TrimSpace(keys.SecretAccessKey),
		SessionToken: strings.TrimSpace(keys.SessionToken), SignerType: credentials.SignatureV4,
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if secrets := []string{value.SessionToken, value.SecretAccessKey, value.AccessKeyID}; !slices.Equal(secrets, s.current) {
		s.current, s.previous = secrets, s.current
	}
	return value, nil
}

// explain drops the library's text, which can quote a token or all that a credential_process printed.
func (s *credentialSource) explain(err error) error {
	failure := credentialError{source: s.name, cause: "it refused, or its answer was not understood"}
	var (
		netErr  *net.OpError
		fileErr *fs.PathError
		refusal smithy.APIError
		exit    *exec.ExitError
		login   *ssocreds.InvalidTokenError
	)
	switch {
	case errors.As(err, &exit):
		failure.cause = "its credential_process ended with " + exit.Error()
	case errors.As(err, &netErr):
		failure.cause, failure.transient = netErr.Error(), true
	case errors.Is(err, context.DeadlineExceeded):
		failure.cause, failure.transient = "it did not answer", true
	case errors.As(err, &login):
		failure.cause = "its SSO session has ended; run `aws sso login`"
	case errors.As(err, &fileErr):
		failure.cause = fileErr.Error()
	case errors.As(err, &refusal):
		failure.cause, failure.transient = refusal.ErrorCode(), isTransientCode(refusal.ErrorCode())
	}
	return failure
}

func (s *credentialSource) redact(text string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, secret := range slices.Concat(s.current, s.previous) {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	return text
}

// credentialSource takes the source that AWS's library picks. Hadoop's keys come before the machine's own
// role, and an instance's role is never sent to an endpoint that is not Amazon's.
func (s *s3Config) credentialSource() (*credentialSource, error) {
	var origin aws.CredentialSource
	if chain, ok := s.aws.Credentials.(aws.CredentialProviderSource); ok && len(chain.ProviderSources()) > 0 {
		origin = chain.ProviderSources()[0]
	}
	fromMachine := origin == aws.CredentialSourceIMDS || origin == aws.CredentialSourceHTTP
	providers := s.s3a.get("aws.credentials.provider")
	id, given := s.s3a.find("access.key")
	secret := s.s3a.get("secret.key")
	source := &credentialSource{provider: s.aws.Credentials}
	switch {
	case strings.Contains(providers, "AssumedRoleCredentialProvider"):
		return nil, errors.New("fs.s3a.aws.credentials.provider assumes a role, which only a profile can do here: set role_arn in ~/.aws/config")
	case strings.HasSuffix(providers, ".AnonymousAWSCredentialsProvider") && !strings.Contains(providers, ","):
		source.provider, source.name = nil, "nowhere, as fs.s3a.aws.credentials.provider asks"
	case (given || fromMachine) && id+secret != "":
		source.name = "Hadoop's configuration"
		if id == "" || secret == "" {
			return nil, errHalfAKey(source.name)
		}
		source.provider = awscredentials.NewStaticCredentialsProvider(id, secret, s.s3a.get("session.token"))
	case origin == aws.CredentialSourceEnvVars:
		source.name = "the environment"
	case origin == aws.CredentialSourceEnvVarsSTSWebIDToken:
		source.name = "the web identity token"
	case origin == aws.CredentialSourceHTTP:
		source.name = "the container's credential service"
	case !fromMachine:
		source.name = fmt.Sprintf("the profile %q", s.aws.profile.Profile)
	case !s.isAmazon() || s.aws.env.EC2IMDSClientEnableState == imds.ClientDisabled:
		source.provider, source.name = nil, "nowhere: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"+withheldNote()
	default:
		source.name = "the instance's role (AWS_ACCESS_KEY_ID and AWS_PROFILE are not set" + withheldNote() + ")"
	}
	return source, nil
}

// withheldVariable tells a task which of its node's variables for credentials it did not inherit.
const withheldVariable = "JOBTRACKER_WITHHELD"

// NoteWithheld adds to what a task inherits the names of the node's variables for AWS credentials that it does not.
func NoteWithheld(inherited []string) []string {
	var names []string
	for _, name := range []string{
		"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN",
		"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
	} {
		if value := os.Getenv(name); value != "" && !slices.Contains(inherited, name+"="+value) {
			names = append(names, name)
		}
	}
	if names == nil {
		return inherited
	}
	return append(inherited, withheldVariable+"="+strings.Join(names, ","))
}

func withheldNote() string {
	names := os.Getenv(withheldVariable)
	if names == "" {
		return ""
	}
	return "; the node manager keeps its own credentials from tasks, unless it is started with --task-env " + names + ", which gives them to every user"
}
