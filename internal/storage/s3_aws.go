package storage

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"gopkg.in/ini.v1"

	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/base/textfile"
)

// awsSettings is what AWS's library makes of the process's environment and AWS's two files.
type awsSettings struct {
	aws.Config
	env     config.EnvConfig
	profile config.SharedConfig
	// addressing is the profile's addressing_style, which AWS's command line reads and its Go library does not.
	addressing string
}

// loadAWS asks no service: credentials are fetched when they are first used.
// fallbackRegion is for the credential services, which need one.
func loadAWS(ctx context.Context, fallbackRegion string) (*awsSettings, error) {
	configFile, err := openAWSFile("AWS_CONFIG_FILE", "config")
	if err != nil {
		return nil, err
	}
	defer configFile.close()
	credentialsFile, err := openAWSFile("AWS_SHARED_CREDENTIALS_FILE", "credentials")
	if err != nil {
		return nil, err
	}
	defer credentialsFile.close()

	var a awsSettings
	a.Config, err = config.LoadDefaultConfig(ctx,
		config.WithSharedConfigFiles([]string{configFile.path}), config.WithSharedCredentialsFiles([]string{credentialsFile.path}),
		config.WithDefaultRegion(cmp.Or(fallbackRegion, "us-east-1")),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(idleTimeout)),
		// The mode "auto" would ask the instance metadata service where this machine is.
		config.WithDefaultsMode(aws.DefaultsModeStandard),
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = renewalLead }))
	if missing, ok := errors.AsType[config.SharedConfigProfileNotExistError](err); ok {
		return nil, errNoProfile(missing.Profile)
	} else if err != nil {
		return nil, fmt.Errorf("AWS's settings, from AWS_* and ~/.aws, cannot be used: %w", err)
	}
	for _, source := range a.ConfigSources {
		switch source := source.(type) {
		case config.EnvConfig:
			a.env = source
		case config.SharedConfig:
			a.profile = source
		}
	}
	// The library passes over these two mistakes, and would go on as somebody else.
	if name := a.env.SharedConfigProfile; name != "" && a.profile.Profile == "" {
		return nil, errNoProfile(name)
	}
	if !a.env.Credentials.HasKeys() && os.Getenv("AWS_ACCESS_KEY_ID")+os.Getenv("AWS_SECRET_ACCESS_KEY") != "" {
		return nil, errHalfAKey("the environment")
	}
	a.addressing = addressingStyle(a.profile.Profile, configFile.text, credentialsFile.text)
	return &a, nil
}

func errNoProfile(name string) error {
	return fmt.Errorf("the AWS profile %q is in neither the config file nor the credentials file", name)
}

// awsFile is one of AWS's two files, and the path at which the library can read it as plain UTF-8.
type awsFile struct {
	path  string
	text  []byte
	close func()
}

// quotedCommand is one such as "my program" "my argument", from which the library would take the outer quotes.
var quotedCommand = lazy.Regexp(`(?m)^(credential_process *=) *(".*".*")`)

// openAWSFile hands the library, through a pipe, the text of a file that it would misread.
// After a byte order mark it would skip the first profile without a word.
func openAWSFile(variable, name string) (awsFile, error) {
	home, _ := os.UserHomeDir()
	f := awsFile{path: os.Getenv(variable), close: func() {}}
	if f.path == "" && home != "" {
		f.path = filepath.Join(home, ".aws", name)
	}
	raw, err := os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	} else if err != nil {
		return f, err
	}
	f.text, err = textfile.Read(f.path, bytes.NewReader(raw))
	f.text = quotedCommand().ReplaceAll(f.text, []byte("$1 exec $2"))
	if err != nil || bytes.Equal(f.text, raw) {
		return f, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return f, err
	}
	go func() {
		_, _ = w.Write(f.text) // it fails only if the library has stopped reading
		w.Close()
	}()
	f.path, f.close = fmt.Sprint("/dev/fd/", r.Fd()), func() { r.Close() }
	return f, nil
}

func addressingStyle(profile string, configText, credentialsText []byte) string {
	file, err := ini.LoadSources(ini.LoadOptions{InsensitiveKeys: true, SkipUnrecognizableLines: true, IgnoreContinuation: true}, configText, credentialsText)
	if err != nil {
		return ""
	}
	const key = "addressing_style"
	return strings.ToLower(cmp.Or(file.Section(profile).Key(key).String(), file.Section("profile "+profile).Key(key).String()))
}

func (a *awsSettings) region() string { return cmp.Or(a.env.Region, a.profile.Region) }

// s3Endpoint follows the order that AWS documents for service-specific endpoints.
func (a *awsSettings) s3Endpoint(ctx context.Context) string {
	if ignore, _, _ := config.GetIgnoreConfiguredEndpoints(ctx, a.ConfigSources); ignore {
		return ""
	}
	fromEnv, _, _ := a.env.GetServiceBaseEndpoint(ctx, "S3")
	fromProfile, _, _ := a.profile.GetServiceBaseEndpoint(ctx, "S3")
	return cmp.Or(fromEnv, a.env.BaseEndpoint, fromProfile, a.profile.BaseEndpoint)
}

func (a *awsSettings) usesFIPS() bool {
	return cmp.Or(a.env.UseFIPSEndpoint, a.profile.UseFIPSEndpoint) == aws.FIPSEndpointStateEnabled
}
