package storage

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	sessionName       = "jobtracker"
	maxRoleChain      = 5
	credentialTimeout = 3 * time.Second
)

// credentialSource is the one place that a bucket's credentials come from. It remembers them, so
// that they can be cut out of whatever a server says.
type credentialSource struct {
	credentials.Provider
	name string // for messages

	mu      sync.Mutex
	secrets []string
}

// credentialError says why there are no credentials, without the words of whoever was asked for them.
type credentialError struct {
	source string
	cause  string
	// passing is set if the credential service could not be reached.
	passing bool
}

func (e credentialError) Error() string {
	return "no AWS credentials came from " + e.source + ": " + e.cause
}

func (s *credentialSource) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	value, err := s.Provider.RetrieveWithCredContext(cc)
	if err != nil {
		failure := credentialError{source: s.name, cause: "it refused, or its answer was not understood"}
		var netErr *net.OpError
		var fileErr *fs.PathError
		var stsErr credentials.ErrorResponse
		var exit *exec.ExitError
		switch {
		case errors.As(err, &exit):
			failure.cause = "its credential_process ended with " + exit.Error()
		case errors.As(err, &netErr):
			failure.cause, failure.passing = netErr.Error(), true
		case os.IsTimeout(err):
			failure.cause, failure.passing = "it did not answer", true
		case errors.As(err, &fileErr):
			failure.cause = fileErr.Error()
		case errors.As(err, &stsErr) && stsErr.STSError.Code != "":
			failure.cause = stsErr.STSError.Code
		}
		return value, failure
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// The previous set is kept, since a request signed with it may still be under way.
	s.secrets = append(s.secrets[max(0, len(s.secrets)-3):], value.SessionToken, value.SecretAccessKey, value.AccessKeyID)
	return value, nil
}

func (s *credentialSource) redact(text string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, secret := range s.secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	return text
}

func staticKeys(source, id, secret, token string) (*credentialSource, error) {
	if id == "" || secret == "" {
		return nil, credentialError{source: source, cause: "it has only one of the access key ID and the secret key"}
	}
	value := credentials.Value{AccessKeyID: strings.TrimSpace(id), SecretAccessKey: strings.TrimSpace(secret), SessionToken: strings.TrimSpace(token), SignerType: credentials.SignatureV4}
	return &credentialSource{Provider: &credentials.Static{Value: value}, name: source}, nil
}

// credentialSource picks the first source that is configured, and never falls back from it. The
// instance metadata service comes last, and an instance's role is never sent to a custom endpoint.
func (a *awsSettings) credentialSource(customEndpoint bool) (*credentialSource, error) {
	if id, secret := a.getenv("AWS_ACCESS_KEY_ID"), a.getenv("AWS_SECRET_ACCESS_KEY"); id != "" || secret != "" {
		return staticKeys("the environment", id, secret, a.getenv("AWS_SESSION_TOKEN"))
	}
	if file := a.getenv("AWS_WEB_IDENTITY_TOKEN_FILE"); file != "" {
		return a.webIdentity(file, a.getenv("AWS_ROLE_ARN")), nil
	}
	if source, err := a.profileSource(a.name, 0); source != nil || err != nil {
		return source, err
	}
	if id, secret := a.s3a("access.key"), a.s3a("secret.key"); id != "" || secret != "" {
		return staticKeys("Hadoop's configuration", id, secret, a.s3a("session.token"))
	}
	// Link-local services must be asked directly, never through a proxy.
	role := &credentials.IAM{Client: &http.Client{Timeout: credentialTimeout, Transport: &http.Transport{DisableKeepAlives: true}}}
	role.Container.CredentialsRelativeURI = a.getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
	role.Container.CredentialsFullURI = a.getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI")
	if role.Container.CredentialsRelativeURI != "" || role.Container.CredentialsFullURI != "" {
		return &credentialSource{Provider: role, name: "the container's credential service"}, nil
	}
	if customEndpoint || strings.EqualFold(a.getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		anonymous := &credentials.Static{Value: credentials.Value{SignerType: credentials.SignatureAnonymous}}
		return &credentialSource{Provider: anonymous, name: "nowhere: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"}, nil
	}
	role.Endpoint = strings.TrimSuffix(a.getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "/")
	return &credentialSource{Provider: role, name: "the instance's role (AWS_ACCESS_KEY_ID and AWS_PROFILE are not set)"}, nil
}

// profileSource gives nil if the profile says nothing of credentials.
func (a *awsSettings) profileSource(name string, depth int) (*credentialSource, error) {
	p, source := a.profiles[name], fmt.Sprintf("the profile %q", name)
	hasKeys := p["aws_access_key_id"] != "" || p["aws_secret_access_key"] != ""
	switch {
	case p["role_arn"] != "" && p["web_identity_token_file"] != "":
		return a.webIdentity(p["web_identity_token_file"], p["role_arn"]), nil
	case p["role_arn"] != "" && (depth == 0 || !hasKeys):
		if depth == maxRoleChain {
			return nil, credentialError{source: source, cause: "its source_profile settings form a loop"}
		}
		base, err := a.profileSource(p["source_profile"], depth+1)
		if base == nil {
			return nil, cmp.Or(err, error(credentialError{source: source, cause: "role_arn needs a source_profile that has credentials"}))
		}
		role := &assumedRole{base: credentials.New(base)}
		role.STSEndpoint = a.stsEndpoint()
		role.Options = credentials.STSAssumeRoleOptions{
			RoleARN: p["role_arn"], RoleSessionName: cmp.Or(p["role_session_name"], sessionName),
			ExternalID: p["external_id"], Location: cmp.Or(a.region(), "us-east-1"),
		}
		return &credentialSource{Provider: role, name: source}, nil
	case hasKeys:
		return staticKeys(source, p["aws_access_key_id"], p["aws_secret_access_key"], p["aws_session_token"])
	case p["sso_role_name"] != "":
		return &credentialSource{Provider: &credentials.FileAWSCredentials{Profile: name}, name: source}, nil
	case p["credential_process"] != "":
		return &credentialSource{Provider: &credentialProcess{command: p["credential_process"]}, name: source}, nil
	}
	return nil, nil
}

func (a *awsSettings) stsEndpoint() string {
	region := cmp.Or(a.region(), "us-east-1")
	amazon := "https://sts." + region + ".amazonaws.com"
	if strings.HasPrefix(region, "cn-") {
		amazon += ".cn"
	}
	return cmp.Or(a.getenv("AWS_ENDPOINT_URL_STS"), a.getenv("AWS_ENDPOINT_URL"), a.profiles[a.name]["endpoint_url"], amazon)
}

func (a *awsSettings) webIdentity(tokenFile, roleARN string) *credentialSource {
	return &credentialSource{name: "the web identity token", Provider: &credentials.STSWebIdentity{
		STSEndpoint: a.stsEndpoint(),
		RoleARN:     roleARN,
		GetWebIDTokenExpiry: func() (*credentials.WebIdentityToken, error) {
			token, err := os.ReadFile(tokenFile)
			return &credentials.WebIdentityToken{Token: strings.TrimSpace(string(token))}, err
		},
	}}
}

// assumedRole takes a role with credentials that may themselves expire.
type assumedRole struct {
	credentials.STSAssumeRole
	base *credentials.Credentials
}

func (r *assumedRole) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	base, err := r.base.GetWithContext(cc)
	if err != nil {
		return base, err
	}
	r.Options.AccessKey, r.Options.SecretKey, r.Options.SessionToken = base.AccessKeyID, base.SecretAccessKey, base.SessionToken
	return r.STSAssumeRole.RetrieveWithCredContext(cc)
}

// credentialProcess takes credentials from a command. The library's own refuses a command with no
// arguments, knows no quotes, and runs it for every request if the keys never expire.
type credentialProcess struct {
	credentials.Expiry
	command string
	lasting bool
}

func (p *credentialProcess) IsExpired() bool { return !p.lasting && p.Expiry.IsExpired() }

func (p *credentialProcess) Retrieve() (credentials.Value, error) {
	return p.RetrieveWithCredContext(nil)
}

func (p *credentialProcess) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	var answer struct {
		AccessKeyID, SecretAccessKey, SessionToken string
		Expiration                                 time.Time
	}
	output, err := exec.Command("/bin/sh", "-c", p.command).Output()
	if err == nil {
		err = json.Unmarshal(output, &answer)
	}
	if err != nil || answer.AccessKeyID == "" || answer.SecretAccessKey == "" {
		return credentials.Value{}, cmp.Or(err, errors.New("the answer holds no keys"))
	}
	p.lasting = answer.Expiration.IsZero()
	p.SetExpiration(answer.Expiration, credentials.DefaultExpiryWindow)
	return credentials.Value{AccessKeyID: answer.AccessKeyID, SecretAccessKey: answer.SecretAccessKey, SessionToken: answer.SessionToken, SignerType: credentials.SignatureV4}, nil
}
