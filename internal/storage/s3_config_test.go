package storage

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

// TestMain keeps libraries that read the environment themselves away from real credentials.
func TestMain(m *testing.M) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") {
			os.Unsetenv(name)
		}
	}
	os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	os.Exit(m.Run())
}

// clientWith has an environment of NAME=value words, and a home folder, $H, that holds files.
func clientWith(t *testing.T, env string, files map[string]string) *Client {
	home := t.TempDir()
	for name, content := range files {
		name = filepath.Join(home, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(strings.ReplaceAll(content, "$H", home)), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	vars := map[string]string{"HOME": home}
	for word := range strings.FieldsSeq(strings.ReplaceAll(env, "$H", home)) {
		name, value, _ := strings.Cut(word, "=")
		vars[name] = value
	}
	return &Client{Getenv: func(name string) string { return vars[name] }}
}

func site(namesAndValues ...string) string {
	text := "<configuration>"
	for i := 0; i < len(namesAndValues); i += 2 {
		text += fmt.Sprintf("<property><name>%s</name><value>%s</value></property>", namesAndValues[i], namesAndValues[i+1])
	}
	return text + "</configuration>"
}

// credentialServices plays STS, a container's credential service and the metadata service.
func credentialServices(t *testing.T, metadataCalls *atomic.Int32) string {
	const keys = `{"Code":"Success","AccessKeyId":%q,"SecretAccessKey":"s","Token":"t","Expiration":"2100-01-01T00:00:00Z"}`
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		action, id := r.FormValue("Action"), r.FormValue("RoleArn")+"-by-"+r.FormValue("WebIdentityToken")
		switch {
		case strings.HasPrefix(r.URL.Path, "/latest/"):
			if metadataCalls.Add(1); strings.HasSuffix(r.URL.Path, "/role") {
				fmt.Fprintf(w, keys, "instance")
			} else {
				fmt.Fprint(w, "role")
			}
		case r.URL.Path == "/container":
			fmt.Fprintf(w, keys, "container")
		case r.FormValue("WebIdentityToken") == "hush":
			http.Error(w, "the token hush has expired", http.StatusBadRequest)
		default:
			if _, signer, ok := strings.Cut(r.Header.Get("Authorization"), "Credential="); ok {
				id += strings.Split(signer, "/")[0]
			}
			fmt.Fprintf(w, `<%[1]sResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><%[1]sResult><Credentials><AccessKeyId>%s</AccessKeyId>`+
				`<SecretAccessKey>s</SecretAccessKey><Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></%[1]sResult></%[1]sResponse>`, action, id)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// describe gives the endpoint, region and access key that a client would use. It never calls S3.
func describe(c *Client) (string, error) {
	a, err := c.awsSettings("bucket")
	if err != nil {
		return "", err
	}
	endpoint, custom, err := a.endpoint()
	if err != nil {
		return "", err
	}
	source, err := a.credentialSource(custom)
	if err != nil {
		return "", err
	}
	value, err := credentials.New(source).GetWithContext(&credentials.CredContext{Client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}})
	return fmt.Sprintf("%s [%s] [%s]", endpoint, a.region(), value.AccessKeyID), err
}

func TestAWSSettings(t *testing.T) {
	var metadataCalls atomic.Int32
	services := credentialServices(t, &metadataCalls)
	const amazon = "https://s3.amazonaws.com"
	profiles := map[string]string{
		".aws/credentials": "\ufeff# keys\r\n\r\n[Default]\r\nAWS_ACCESS_KEY_ID = file\r\naws_secret_access_key=s#1\r\n[etl]\r\naws_access_key_id = etl\r\naws_secret_access_key = s\r\n",
		".aws/config": "[default]\nregion = eu-west-1\n[profile etl]\nservices = own\n[services own]\ns3 =\n  endpoint_url = http://127.0.0.1:9\n" +
			"[profile admin]\nrole_arn = admin\nsource_profile = etl\n[profile loop]\nrole_arn = r\nsource_profile = loop\n",
	}
	for name, c := range map[string]struct {
		env       string
		files     map[string]string
		want, bad string
		metadata  bool
	}{
		"environment first":  {env: "AWS_ACCESS_KEY_ID=env AWS_SECRET_ACCESS_KEY=s AWS_REGION=us-west-2", files: profiles, want: amazon + " [us-west-2] [env]"},
		"default profile":    {files: profiles, want: amazon + " [eu-west-1] [file]"},
		"saved as UTF-16":    {files: map[string]string{".aws/credentials": "\xff\xfe" + strings.Join(strings.Split("[default]\r\naws_access_key_id=wide\r\naws_secret_access_key=s", ""), "\x00") + "\x00"}, want: amazon + " [] [wide]"},
		"named profile":      {env: "AWS_PROFILE=etl", files: profiles, want: "http://127.0.0.1:9 [] [etl]"},
		"assumed role":       {env: "AWS_PROFILE=admin", files: profiles, want: amazon + " [] [admin-by-etl]"},
		"web identity":       {env: "AWS_WEB_IDENTITY_TOKEN_FILE=$H/t AWS_ROLE_ARN=pod", files: map[string]string{"t": "jwt\r\n"}, want: amazon + " [] [pod-by-jwt]"},
		"container":          {env: "AWS_CONTAINER_CREDENTIALS_FULL_URI=" + services + "/container", want: amazon + " [] [container]"},
		"instance role":      {want: amazon + " [] [instance]", metadata: true},
		"metadata disabled":  {env: "AWS_EC2_METADATA_DISABLED=TRUE", want: amazon + " [] []"},
		"custom endpoint":    {env: "AWS_ENDPOINT_URL=http://127.0.0.1:9/", want: "http://127.0.0.1:9/ [] []"},
		"Hadoop's settings":  {env: "HADOOP_CONF_DIR=$H", files: map[string]string{"core-site.xml": site("fs.s3a.endpoint", "127.0.0.1:8", "fs.s3a.bucket.bucket.endpoint", "127.0.0.1:9", "fs.s3a.access.key", "s3a", "fs.s3a.secret.key", "s")}, want: "https://127.0.0.1:9 [] [s3a]"},
		"half a key":         {env: "AWS_SECRET_ACCESS_KEY=hush", bad: "only one of"},
		"unknown profile":    {env: "AWS_PROFILE=typo", files: profiles, bad: `"typo"`},
		"role loop":          {env: "AWS_PROFILE=loop", files: profiles, bad: "loop"},
		"broken file":        {files: map[string]string{".aws/credentials": "[default]\nhush\n"}, bad: "credentials is not valid"},
		"key in an endpoint": {env: "AWS_ENDPOINT_URL=http://id:hush@127.0.0.1:9", bad: "no path or credentials"},
		"refused token":      {env: "AWS_WEB_IDENTITY_TOKEN_FILE=$H/t AWS_ROLE_ARN=pod", files: map[string]string{"t": "hush"}, bad: "web identity token"},
	} {
		t.Run(name, func(t *testing.T) {
			metadataCalls.Store(0)
			got, err := describe(clientWith(t, "AWS_ENDPOINT_URL_STS="+services+" AWS_EC2_METADATA_SERVICE_ENDPOINT="+services+" "+c.env, c.files))
			if c.bad == "" && (err != nil || got != c.want) {
				t.Errorf("got %q, %v; want %q", got, err, c.want)
			}
			if c.bad != "" && (err == nil || !strings.Contains(err.Error(), c.bad) || strings.Contains(err.Error(), "hush")) {
				t.Errorf("got %v; want an error with %q and no secret", err, c.bad)
			}
			if called := metadataCalls.Load() > 0; called != c.metadata {
				t.Errorf("the metadata service was asked: %v", called)
			}
		})
	}
}

func TestCredentialProcess(t *testing.T) {
	const script = `#!/bin/sh
echo run >> "$H/runs"
echo "{\"Version\": 1, \"AccessKeyId\": \"key$1\", \"SecretAccessKey\": \"s\"${2:+, \"Expiration\": \"$2\"}}"`
	for command, want := range map[string]string{
		`$H/keys`:                        "key after 1 runs",
		`"$H/my keys" "a b"`:             "keya b after 1 runs",
		`$H/keys 1 2100-01-01T00:00:00Z`: "key1 after 1 runs",
		`$H/keys 2 2000-01-01T00:00:00Z`: "key2 after 2 runs",
		`exit 3`:                         "credential_process ended with exit status 3",
	} {
		c := clientWith(t, "AWS_EC2_METADATA_DISABLED=true", map[string]string{".aws/config": "[default]\ncredential_process = " + command, "keys": script, "my keys": script})
		home := c.Getenv("HOME")
		a, err := c.awsSettings("bucket")
		if err := errors.Join(err, os.Chmod(home+"/keys", 0o700), os.Chmod(home+"/my keys", 0o700)); err != nil {
			t.Fatal(err)
		}
		source, err := a.credentialSource(true)
		if err != nil {
			t.Fatal(err)
		}
		keys := credentials.New(source)
		_, _ = keys.GetWithContext(nil)
		value, err := keys.GetWithContext(nil)
		runs, _ := os.ReadFile(home + "/runs")
		if got := fmt.Sprintf("%s after %d runs; %v", value.AccessKeyID, strings.Count(string(runs), "run"), err); !strings.Contains(got, want) {
			t.Errorf("%s gave %q, want %q", command, got, want)
		}
	}
}

func TestHDFSSwitchesTakeAnyLetterCase(t *testing.T) {
	c := clientWith(t, "HADOOP_CONF_DIR=$H", map[string]string{"hdfs-site.xml": site("dfs.client.use.datanode.hostname", "\n True\n")})
	conf, err := c.HadoopConfig()
	if err != nil {
		t.Fatal(err)
	}
	if options, err := c.hdfsOptions(conf, "127.0.0.1:9"); err != nil || !options.UseDatanodeHostname {
		t.Errorf("got %t, %v", options.UseDatanodeHostname, err)
	}
}
