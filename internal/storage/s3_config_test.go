package storage

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/colinmarc/hdfs/v2"
)

// TestMain keeps libraries that read the environment themselves away from real credentials.
func TestMain(m *testing.M) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") || strings.HasPrefix(name, "HADOOP_") || name == DefaultFSVariable {
			os.Unsetenv(name)
		}
	}
	os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	os.Setenv("HOME", "/nonexistent")
	os.Exit(m.Run())
}

// clientWith gives the test an environment of NAME=value words, and a home folder, $H, that holds files.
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
	t.Setenv("HOME", home)
	for _, name := range []string{DefaultFSVariable, "HADOOP_CONF_DIR", "HADOOP_HOME", "HADOOP_USER_NAME"} {
		t.Setenv(name, "") // an earlier call may have set it
	}
	for word := range strings.FieldsSeq(strings.ReplaceAll(env, "$H", home)) {
		name, value, _ := strings.Cut(word, "=")
		t.Setenv(name, value)
	}
	c := new(Client)
	t.Cleanup(c.Close)
	return c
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
			w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "60")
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
	config, err := c.s3Config(context.Background(), "bucket")
	if err != nil {
		return "", err
	}
	source, err := config.credentialSource()
	if err != nil {
		return "", err
	}
	value, err := source.Retrieve()
	return fmt.Sprintf("%s [%s] [%s]", config.endpoint, config.region, value.AccessKeyID), err
}

func TestAWSSettings(t *testing.T) {
	var metadataCalls atomic.Int32
	services := credentialServices(t, &metadataCalls)
	const amazon = "https://s3.amazonaws.com"
	profiles := map[string]string{
		".aws/credentials": "\ufeff# keys\r\n\r\n[default]\r\nAWS_ACCESS_KEY_ID = file\r\naws_secret_access_key=s#1\r\n[etl]\r\naws_access_key_id = etl\r\naws_secret_access_key = s\r\n",
		".aws/config": "[default]\nregion = eu-west-1\n[profile etl]\nservices = own\n[services own]\ns3 =\n  endpoint_url = http://127.0.0.1:9\nsqs =\n  endpoint_url = http://127.0.0.1:7\n" +
			"[profile queues]\nservices = queues\n[services queues]\nsqs =\n  endpoint_url = http://127.0.0.1:7\n" +
			"[profile admin]\nrole_arn = admin\nsource_profile = etl\n[profile loop]\nrole_arn = r\nsource_profile = loop\n",
	}
	for name, c := range map[string]struct {
		env       string
		files     map[string]string
		want, bad string
		metadata  bool
	}{
		"environment first":          {env: "AWS_ACCESS_KEY_ID=env AWS_SECRET_ACCESS_KEY=s AWS_REGION=us-west-2", files: profiles, want: amazon + " [us-west-2] [env]"},
		"default profile":            {files: profiles, want: amazon + " [eu-west-1] [file]"},
		"saved as UTF-16":            {files: map[string]string{".aws/credentials": "\xff\xfe" + strings.Join(strings.Split("[default]\r\naws_access_key_id=wide\r\naws_secret_access_key=s", ""), "\x00") + "\x00"}, want: amazon + " [] [wide]"},
		"named profile":              {env: "AWS_PROFILE=etl", files: profiles, want: "http://127.0.0.1:9 [] [etl]"},
		"assumed role":               {env: "AWS_PROFILE=admin", files: profiles, want: amazon + " [] [admin-by-etl]"},
		"web identity":               {env: "AWS_WEB_IDENTITY_TOKEN_FILE=$H/t AWS_ROLE_ARN=pod", files: map[string]string{"t": "jwt\r\n"}, want: amazon + " [] [pod-by-jwt]"},
		"container":                  {env: "AWS_CONTAINER_CREDENTIALS_FULL_URI=" + services + "/container", want: amazon + " [] [container]"},
		"instance role":              {want: amazon + " [] [instance]", metadata: true},
		"metadata disabled":          {env: "AWS_EC2_METADATA_DISABLED=TRUE", want: amazon + " [] []"},
		"custom endpoint":            {env: "AWS_ENDPOINT_URL=http://127.0.0.1:9/", want: "http://127.0.0.1:9 [] []"},
		"another service's endpoint": {env: "AWS_PROFILE=queues AWS_EC2_METADATA_DISABLED=true", files: profiles, want: amazon + " [] []"},
		"endpoints ignored":          {env: "AWS_PROFILE=etl AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=true", files: profiles, want: amazon + " [] [etl]"},
		"FIPS":                       {env: "AWS_USE_FIPS_ENDPOINT=true AWS_REGION=us-west-2", files: profiles, want: "https://s3-fips.us-west-2.amazonaws.com [us-west-2] [file]"},
		"FIPS elsewhere":             {env: "AWS_USE_FIPS_ENDPOINT=true AWS_PROFILE=etl", files: profiles, bad: "FIPS"},
		"automatic defaults":         {env: "AWS_DEFAULTS_MODE=auto", files: profiles, want: amazon + " [eu-west-1] [file]"},
		"Hadoop's role":              {env: "HADOOP_CONF_DIR=$H", files: map[string]string{"core-site.xml": site("fs.s3a.aws.credentials.provider", "org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider")}, bad: "role_arn"},
		"no such folder":             {env: "HADOOP_CONF_DIR=$H/typo", bad: "HADOOP_CONF_DIR"},
		"Hadoop's settings":          {env: "HADOOP_CONF_DIR=$H", files: map[string]string{"core-site.xml": site("fs.s3a.endpoint", "127.0.0.1:8", "fs.s3a.bucket.bucket.endpoint", "127.0.0.1:9", "fs.s3a.access.key", "s3a", "fs.s3a.secret.key", "s")}, want: "https://127.0.0.1:9 [] [s3a]"},
		"half a key":                 {env: "AWS_SECRET_ACCESS_KEY=hush", bad: "only one of"},
		"unknown profile":            {env: "AWS_PROFILE=typo", files: profiles, bad: `"typo"`},
		"unknown default":            {env: "AWS_DEFAULT_PROFILE=typo", files: profiles, bad: `"typo"`},
		"role loop":                  {env: "AWS_PROFILE=loop", files: profiles, bad: "loop"},
		"broken file":                {files: map[string]string{".aws/credentials": "[default]\naws_secret_access_key = hush\n"}, bad: "partial credentials"},
		"key in an endpoint":         {env: "AWS_ENDPOINT_URL=http://id:hush@127.0.0.1:9", bad: "no path or credentials"},
		"refused token":              {env: "AWS_WEB_IDENTITY_TOKEN_FILE=$H/t AWS_ROLE_ARN=pod", files: map[string]string{"t": "hush"}, bad: "web identity token"},
	} {
		t.Run(name, func(t *testing.T) {
			metadataCalls.Store(0)
			got, err := describe(clientWith(t, "AWS_EC2_METADATA_DISABLED= AWS_ENDPOINT_URL_STS="+services+" AWS_EC2_METADATA_SERVICE_ENDPOINT="+services+" "+c.env, c.files))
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
		`echo hush`:                      "its answer was not understood",
	} {
		c := clientWith(t, "AWS_EC2_METADATA_DISABLED=true", map[string]string{".aws/config": "[default]\ncredential_process = " + command, "keys": script, "my keys": script})
		home := os.Getenv("HOME")
		config, err := c.s3Config(t.Context(), "bucket")
		if err := errors.Join(err, os.Chmod(home+"/keys", 0o700), os.Chmod(home+"/my keys", 0o700)); err != nil {
			t.Fatal(err)
		}
		source, err := config.credentialSource()
		if err != nil {
			t.Fatal(err)
		}
		_, _ = source.Retrieve()
		value, err := source.Retrieve()
		runs, _ := os.ReadFile(home + "/runs")
		if got := fmt.Sprintf("%s after %d runs; %v", value.AccessKeyID, strings.Count(string(runs), "run"), err); !strings.Contains(got, want) {
			t.Errorf("%s gave %q, want %q", command, got, want)
		}
	}
}

func TestAddressing(t *testing.T) {
	const custom = "AWS_ENDPOINT_URL=https://s3.example.com HADOOP_CONF_DIR=$H"
	for name, c := range map[string]struct {
		env, config, setting string
		pathStyle            bool
	}{
		"Amazon":          {env: "HADOOP_CONF_DIR=$H"},
		"Amazon, by path": {env: "HADOOP_CONF_DIR=$H", setting: "true", pathStyle: true},
		"custom":          {env: custom, pathStyle: true},
		"the profile's":   {env: custom, config: "[default]\ns3 =\n  addressing_style = virtual\n"},
		"Hadoop's":        {env: custom, setting: "false"},
		"an IP address":   {env: "AWS_ENDPOINT_URL=http://127.0.0.1:9 HADOOP_CONF_DIR=$H", setting: "false", pathStyle: true},
	} {
		t.Run(name, func(t *testing.T) {
			client := clientWith(t, c.env, map[string]string{".aws/config": c.config, "core-site.xml": site("fs.s3a.path.style.access", c.setting)})
			if config, err := client.s3Config(t.Context(), "bucket"); err != nil || config.pathStyle != c.pathStyle {
				t.Errorf("got %+v, %v", config, err)
			}
		})
	}
}

func TestATaskIsToldOfCredentialsThatItsNodeKeeps(t *testing.T) {
	var inherited []string
	t.Run("node", func(t *testing.T) {
		clientWith(t, "AWS_WEB_IDENTITY_TOKEN_FILE=/run/token AWS_ROLE_ARN=pod AWS_PROFILE=shared", nil)
		inherited = NoteWithheld([]string{"AWS_PROFILE=shared"})
	})
	config, err := clientWith(t, inherited[1], nil).s3Config(t.Context(), "bucket")
	if err != nil {
		t.Fatal(err)
	}
	if source, err := config.credentialSource(); err != nil || !strings.Contains(source.name, "--task-env AWS_WEB_IDENTITY_TOKEN_FILE,AWS_ROLE_ARN, which") {
		t.Errorf("got %+v, %v", source, err)
	}
}

func TestHDFSProtectionIsAppliedOrRefused(t *testing.T) {
	for _, c := range []struct{ name, value, want string }{
		{"dfs.data.transfer.protection", "authentication, Privacy", "privacy"},
		{"dfs.encrypt.data.transfer", "True", "privacy"},
		{"dfs.data.transfer.protection", "private", ""},
		{"dfs.encrypt.data.transfer", "yes", ""},
		{"hadoop.security.authentication", "Kerberos", ""},
	} {
		client := &Client{Settings: map[string]string{c.name: c.value}}
		h, err := client.newHDFS("127.0.0.1:9")
		if c.want == "" && (err == nil || !strings.Contains(err.Error(), c.name)) || c.want != "" && (err != nil || h.options.DataTransferProtection != c.want) {
			t.Errorf("%s=%s gave %+v, %v", c.name, c.value, h, err)
		}
	}
}

// The library does not export these, so a release of it could rename them.
func TestTheHDFSLibraryStillKnowsOfOpenFiles(t *testing.T) {
	for name, kind := range map[string]reflect.Kind{"underConstruction": reflect.Bool, "ucLength": reflect.Int64} {
		if field, ok := reflect.TypeFor[hdfs.FileReader]().FieldByName(name); !ok || field.Type.Kind() != kind {
			t.Errorf("hdfs.FileReader has no %s %s", kind, name)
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
