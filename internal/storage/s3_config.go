package storage

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	"gopkg.in/ini.v1"

	"example.com/jobtracker/internal/hadoopconf"
	"example.com/jobtracker/internal/textfile"
)

// awsSettings is everything that says where S3 is and who calls it.
type awsSettings struct {
	getenv   func(string) string
	hadoop   hadoopconf.Config
	bucket   string
	profiles map[string]profile
	name     string // of the chosen profile
}

// profile is one section of AWS's config and credentials files, merged.
type profile map[string]string

func (c *Client) awsSettings(bucket string) (*awsSettings, error) {
	conf, err := c.HadoopConfig()
	if err != nil {
		return nil, err
	}
	a := &awsSettings{getenv: c.getenv, hadoop: conf, bucket: bucket, profiles: map[string]profile{}}
	for _, file := range [][2]string{{"AWS_CONFIG_FILE", "config"}, {"AWS_SHARED_CREDENTIALS_FILE", "credentials"}} {
		name := c.getenv(file[0])
		if home := c.getenv("HOME"); name == "" && home != "" {
			name = filepath.Join(home, ".aws", file[1])
		}
		if err := a.readProfiles(name); err != nil {
			return nil, err
		}
	}
	named := cmp.Or(c.getenv("AWS_PROFILE"), c.getenv("AWS_DEFAULT_PROFILE"))
	if a.name = cmp.Or(named, "default"); named != "" && a.profiles[named] == nil {
		return nil, fmt.Errorf("the AWS profile %q is in neither the config file nor the credentials file", named)
	}
	return a, nil
}

func (a *awsSettings) readProfiles(name string) error {
	data, err := textfile.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	file, err := ini.LoadSources(ini.LoadOptions{InsensitiveKeys: true, SpaceBeforeInlineComment: true, IgnoreContinuation: true}, data)
	if err != nil {
		// The parser's message quotes the line, which may be a key.
		return fmt.Errorf("%s is not valid: each line must be [a section], name = value, or a comment", name)
	}
	for _, section := range file.Sections() {
		name := strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(section.Name()), "profile "))
		if strings.EqualFold(name, "default") {
			name = "default"
		}
		if a.profiles[name] == nil {
			a.profiles[name] = profile{}
		}
		for _, key := range section.Keys() {
			a.profiles[name][key.Name()] = key.Value()
		}
	}
	return nil
}

// s3a reads a setting of Hadoop's S3 connector, for this bucket or for all.
func (a *awsSettings) s3a(name string) string {
	return cmp.Or(a.hadoop.Get("fs.s3a.bucket."+a.bucket+"."+name), a.hadoop.Get("fs.s3a."+name))
}

func (a *awsSettings) region() string {
	return cmp.Or(a.getenv("AWS_REGION"), a.getenv("AWS_DEFAULT_REGION"), a.profiles[a.name]["region"], a.s3a("endpoint.region"))
}

// endpoint gives the S3 server, and whether it is one other than Amazon's.
func (a *awsSettings) endpoint() (u *url.URL, custom bool, err error) {
	p := a.profiles[a.name]
	text := cmp.Or(a.getenv("AWS_ENDPOINT_URL_S3"), a.getenv("AWS_ENDPOINT_URL"),
		a.profiles["services "+p["services"]]["endpoint_url"], p["endpoint_url"], a.s3a("endpoint"), amazonEndpoint(a.region()))
	if !strings.Contains(text, "://") {
		if strings.EqualFold(a.s3a("connection.ssl.enabled"), "false") {
			text = "http://" + text
		} else {
			text = "https://" + text
		}
	}
	u, err = url.Parse(strings.TrimSpace(text))
	if err != nil || u.Host == "" || u.User != nil || strings.Trim(u.Path, "/") != "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, false, errors.New("the S3 endpoint (AWS_ENDPOINT_URL) must read https://HOST[:PORT] or http://HOST[:PORT], with no path or credentials")
	}
	return u, !s3utils.IsAmazonEndpoint(*u), nil
}

func amazonEndpoint(region string) string {
	switch {
	case strings.HasPrefix(region, "cn-"):
		return "https://s3." + region + ".amazonaws.com.cn"
	case strings.HasPrefix(region, "us-gov-"):
		return "https://s3." + region + ".amazonaws.com"
	}
	return "https://s3.amazonaws.com"
}

func (a *awsSettings) transport() (*http.Transport, error) {
	t, err := minio.DefaultTransport(false)
	if err != nil {
		return nil, err
	}
	t.DialContext = dialWatched
	t.MaxIdleConnsPerHost = s3Parallelism
	if bundle := cmp.Or(a.getenv("AWS_CA_BUNDLE"), a.profiles[a.name]["ca_bundle"]); bundle != "" {
		pem, err := textfile.ReadFile(bundle)
		roots := x509.NewCertPool()
		if err != nil || !roots.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the CA bundle %s is not a readable file of PEM certificates", bundle)
		}
		t.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	}
	return t, nil
}

func (c *Client) newS3(bucket string) (store, error) {
	a, err := c.awsSettings(bucket)
	if err != nil {
		return nil, err
	}
	endpoint, custom, err := a.endpoint()
	if err != nil {
		return nil, err
	}
	source, err := a.credentialSource(custom)
	if err != nil {
		return nil, err
	}
	transport, err := a.transport()
	if err != nil {
		return nil, err
	}
	// The library's own retries are there for a bucket's region; the retrier does the waiting.
	options := &minio.Options{Creds: credentials.New(source), Secure: endpoint.Scheme == "https", Transport: replyMender{transport}, MaxRetries: 2}
	if custom {
		// Amazon is asked for each bucket's region instead, since it need not be the caller's.
		options.Region = a.region()
	}
	if a.profiles[a.name]["addressing_style"] == "virtual" {
		options.BucketLookup = minio.BucketLookupDNS
	}
	core, err := minio.NewCore(endpoint.Host, options)
	if err != nil {
		return nil, err
	}
	return &s3Store{core: core, bucket: bucket, source: source, transport: transport, retry: c.newRetrier(s3Transient)}, nil
}
