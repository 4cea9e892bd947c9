package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const (
	endpointSetting  = "endpoint"
	regionSetting    = "endpoint.region"
	pathStyleSetting = "path.style.access"
)

// s3Config is everything that says where a bucket is, who calls it and how its objects are written.
type s3Config struct {
	aws        *awsSettings
	s3a        s3aSettings
	endpoint   *url.URL
	region     string
	pathStyle  bool
	protection s3Protection
}

func (c *Client) s3Config(ctx context.Context, bucket string) (*s3Config, error) {
	conf, err := c.HadoopConfig()
	if err != nil {
		return nil, err
	}
	s := &s3Config{s3a: s3aSettings{conf, bucket}}
	if s.aws, err = loadAWS(ctx, s.s3a.get(regionSetting)); err != nil {
		return nil, err
	}
	if s.protection, err = c.s3Protection(s.s3a); err != nil {
		return nil, err
	}
	s.region = s.s3a.over(regionSetting, s.aws.region())
	if s.endpoint, err = s.findEndpoint(ctx); err != nil {
		return nil, err
	}
	if s.pathStyle, err = s.findPathStyle(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *s3Config) isAmazon() bool { return s3utils.IsAmazonEndpoint(*s.endpoint) }

func (s *s3Config) findEndpoint(ctx context.Context) (*url.URL, error) {
	fips, err := s.s3a.isOn("endpoint.fips")
	if err != nil {
		return nil, err
	}
	text := strings.TrimSpace(s.s3a.over(endpointSetting, s.aws.s3Endpoint(ctx)))
	fips = fips || s.aws.usesFIPS()
	switch {
	case text == "", text == amazonEndpoint(s.region, false):
		text = amazonEndpoint(s.region, fips)
	case strings.Contains(text, "://"):
	case strings.EqualFold(s.s3a.get("connection.ssl.enabled"), "false"):
		text = "http://" + text
	default:
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.User != nil || strings.Trim(u.Path, "/") != "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the S3 endpoint (AWS_ENDPOINT_URL) must read https://HOST[:PORT] or http://HOST[:PORT], with no path or credentials")
	}
	u = &url.URL{Scheme: u.Scheme, Host: u.Host}
	if fips && (u.Scheme != "https" || !s3utils.IsAmazonFIPSEndpoint(*u)) {
		return nil, fmt.Errorf("AWS_USE_FIPS_ENDPOINT or fs.s3a.endpoint.fips is set, and %s is not one of Amazon's FIPS endpoints", u)
	}
	if u.Scheme != "https" && s.protection.customerKey != nil {
		return nil, fmt.Errorf("an SSE-C key is not sent to %s, which has no TLS; use an https:// endpoint", u)
	}
	return u, nil
}

func amazonEndpoint(region string, fips bool) string {
	switch {
	case fips:
		return "https://s3-fips." + cmp.Or(region, "us-east-1") + ".amazonaws.com"
	case strings.HasPrefix(region, "cn-"):
		return "https://s3." + region + ".amazonaws.com.cn"
	case strings.HasPrefix(region, "us-gov-"):
		return "https://s3." + region + ".amazonaws.com"
	}
	return "https://s3.amazonaws.com"
}

// findPathStyle reports whether the bucket goes in the path, and not in the host's name.
func (s *s3Config) findPathStyle() (bool, error) {
	value := s.s3a.over(pathStyleSetting, map[string]string{"path": "true", "virtual": "false"}[s.aws.addressing])
	switch on, err := switchValue("fs.s3a."+pathStyleSetting, value); {
	case err != nil || on:
		return on, err
	case net.ParseIP(s.endpoint.Hostname()) != nil:
		return true, nil
	}
	return value == "" && !s3utils.IsVirtualHostSupported(*s.endpoint, s.s3a.bucket), nil
}

func (s *s3Config) transport() (*http.Transport, error) {
	t, err := minio.DefaultTransport(false)
	if err != nil {
		return nil, err
	}
	t.DialContext = dialWithIdleTimeout
	t.MaxIdleConnsPerHost = s3Parallelism
	if client, ok := s.aws.HTTPClient.(*awshttp.BuildableClient); ok {
		t.TLSClientConfig = client.GetTransport().TLSClientConfig // which trusts AWS_CA_BUNDLE, or the profile's ca_bundle
		t.TLSClientConfig.NextProtos = nil                        // this transport speaks only HTTP/1
	}
	host := s.s3a.get("proxy.host")
	if host == "" {
		return t, nil // which follows HTTPS_PROXY
	}
	proxy, port := &url.URL{Scheme: "http"}, "80"
	if secure, err := s.s3a.isOn("proxy.ssl.enabled"); err != nil {
		return nil, err
	} else if secure {
		proxy.Scheme, port = "https", "443"
	}
	proxy.Host = net.JoinHostPort(host, cmp.Or(s.s3a.get("proxy.port"), port))
	if user := s.s3a.get("proxy.username"); user != "" {
		proxy.User = url.UserPassword(user, s.s3a.get("proxy.password"))
	}
	t.Proxy = http.ProxyURL(proxy)
	return t, nil
}

func (c *Client) newS3(bucket string) (store, error) {
	config, err := c.s3Config(context.Background(), bucket)
	if err != nil {
		return nil, err
	}
	source, err := config.credentialSource()
	if err != nil {
		return nil, err
	}
	transport, err := config.transport()
	if err != nil {
		return nil, err
	}
	// The library's own retries are there for a bucket's region; the retrier does the waiting.
	options := &minio.Options{Creds: credentials.New(source), Secure: config.endpoint.Scheme == "https", Transport: replyFixer{transport}, MaxRetries: 2}
	if !config.isAmazon() {
		// Amazon is asked for each bucket's region instead, since it need not be the caller's.
		options.Region = config.region
	}
	switch {
	case config.pathStyle:
		options.BucketLookup = minio.BucketLookupPath
	case !config.isAmazon(): // there the library knows which names have no valid certificate
		options.BucketLookup = minio.BucketLookupDNS
	}
	core, err := minio.NewCore(config.endpoint.Host, options)
	if err != nil {
		return nil, err
	}
	retry := c.newRetrier(s3Transient)
	retry.attempts = config.aws.RetryMaxAttempts
	s := &s3Store{core: core, bucket: bucket, source: source, transport: transport, retry: retry, protection: config.protection}
	_, given := config.s3a.find(endpointSetting)
	s.jobsEndpoint = c.forJob && given
	return s, nil
}
