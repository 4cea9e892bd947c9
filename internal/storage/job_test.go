package storage

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// submit gives a job's settings on a machine with that environment and core-site.xml.
func submit(t *testing.T, env, coreSite string, cmdenv map[string]string, urls ...string) (j JobSettings) {
	t.Run("submitter", func(t *testing.T) {
		var paths []Path
		for _, url := range urls {
			p, _ := Parse(url)
			paths = append(paths, p)
		}
		var err error
		j, err = clientWith(t, "HADOOP_CONF_DIR=$H "+env, map[string]string{"core-site.xml": coreSite}).SettingsFor(t.Context(), paths[0], paths[1:], cmdenv)
		for _, err := range []error{err, CheckJobSettings(j.Where), CheckJobSettings(j.Binding)} {
			if err != nil {
				t.Fatal(err)
			}
		}
	})
	return j
}

// onNode gives the client of the job's task on a machine with that environment and core-site.xml.
func onNode(t *testing.T, j JobSettings, env, coreSite string) *Client {
	clientWith(t, "HADOOP_CONF_DIR=$H "+env, map[string]string{"core-site.xml": coreSite})
	return j.Client(nil, j.Secrets)
}

func TestTasksUseTheSubmittersStoreWithTheirOwnCredentials(t *testing.T) {
	const keys = " AWS_ACCESS_KEY_ID=hush AWS_SECRET_ACCESS_KEY=hush"
	for name, c := range map[string]struct {
		env, site string
		cmdenv    map[string]string
		want      string
	}{
		"the environment's":   {env: "AWS_ENDPOINT_URL=http://127.0.0.1:1 AWS_REGION=here", site: site(), want: "http://127.0.0.1:1 [here] [node]"},
		"Hadoop's":            {site: site("fs.s3a.endpoint", "127.0.0.1:1", "fs.s3a.connection.ssl.enabled", "false"), want: "http://127.0.0.1:1 [there] [node]"},
		"Amazon":              {site: site(), want: "https://s3.amazonaws.com [there] [node]"},
		"the job's own words": {env: "AWS_ENDPOINT_URL=http://127.0.0.1:1", site: site(), cmdenv: map[string]string{"AWS_ENDPOINT_URL": "http://127.0.0.1:2"}, want: "http://127.0.0.1:2 [there] [node]"},
	} {
		t.Run(name, func(t *testing.T) {
			j := submit(t, c.env+keys, c.site, c.cmdenv, "file:/out", "s3a://bucket/in")
			if len(j.Binding)+len(j.Secrets) > 0 || strings.Contains(fmt.Sprint(j), "hush") {
				t.Errorf("the job carries %+v", j)
			}
			node := onNode(t, j, "AWS_ENDPOINT_URL=http://127.0.0.1:2 AWS_REGION=there AWS_ACCESS_KEY_ID=node AWS_SECRET_ACCESS_KEY=s", site("fs.s3a.bucket.bucket.endpoint", "127.0.0.1:3"))
			if got, err := describe(node); got != c.want || err != nil {
				t.Errorf("the task uses %q, %v; want %q", got, err, c.want)
			}
		})
	}
}

func TestAJobThatUsesNoStoreCarriesNothing(t *testing.T) {
	j := submit(t, "AWS_ENDPOINT_URL=http://127.0.0.1:1", site("fs.s3a.encryption.algorithm", "AES256", "fs.defaultFS", "hdfs://ns"), nil, "file:/out", "file:/in")
	if len(j.Where)+len(j.Binding)+len(j.Secrets) > 0 {
		t.Errorf("it carries %+v", j)
	}
}

func TestWhoseProtectionATaskApplies(t *testing.T) {
	const header = "X-Amz-Server-Side-Encryption"
	key := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("k", 32)))
	nodesKMS := site("fs.s3a.encryption.algorithm", "SSE-KMS", "fs.s3a.encryption.key", "alias/node")
	for name, c := range map[string]struct{ submitter, node, want string }{
		"the node's, if the job has none": {site(), nodesKMS, "aws:kms|alias/node|"},
		"the job's":                       {site("fs.s3a.encryption.algorithm", "AES256"), nodesKMS, "AES256||"},
		"the job's key":                   {site("fs.s3a.encryption.algorithm", "SSE-C", "fs.s3a.encryption.key", key), nodesKMS, "||" + key},
		"neither, against a final one":    {site("fs.s3a.encryption.algorithm", "AES256"), strings.ReplaceAll(nodesKMS, "</value>", "</value><final>true</final>"), "is final"},
	} {
		t.Run(name, func(t *testing.T) {
			j := submit(t, "", c.submitter, nil, "s3://bucket/out")
			if strings.Contains(fmt.Sprint(j.Where, j.Binding), key) || strings.Contains(fmt.Sprint(j.Where), "encryption") {
				t.Errorf("the key is in the open, or the setting could be left out: %+v", j)
			}
			config, err := onNode(t, j, "", c.node).s3Config(t.Context(), "bucket")
			if err != nil {
				if !strings.Contains(err.Error(), c.want) {
					t.Errorf("got %v, want %q", err, c.want)
				}
				return
			}
			h := config.protection.header
			if got := h.Get(header) + "|" + h.Get(header+"-Aws-Kms-Key-Id") + "|" + h.Get(header+"-Customer-Key"); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestHDFSSettingsTravel(t *testing.T) {
	j := submit(t, "", site("fs.defaultFS", "hdfs://ns", "dfs.ha.namenodes.ns", "a,b", "dfs.namenode.rpc-address.ns.a", "127.0.0.1:1", "dfs.namenode.rpc-address.ns.b", "127.0.0.1:2",
		"dfs.replication", "5", "dfs.encrypt.data.transfer", "true"), nil, "hdfs://ns/out")
	h, err := onNode(t, j, "", site("dfs.ha.namenodes.ns", "c", "dfs.namenode.rpc-address.ns.c", "127.0.0.1:3")).newHDFS("ns")
	if err != nil || !slices.Equal(h.options.Addresses, []string{"127.0.0.1:1", "127.0.0.1:2"}) || h.replication != 5 || h.options.DataTransferProtection != "privacy" {
		t.Errorf("got %+v, %v", h, err)
	}
	if got := fmt.Sprint(j.Binding, j.CommandEnv()); got != "map[dfs.encrypt.data.transfer:true] [JOBTRACKER_DEFAULT_FS=hdfs://ns/]" {
		t.Errorf("got %s", got)
	}
}

func TestAJobCarriesNoSecretInTheOpen(t *testing.T) {
	for name, value := range map[string]string{
		"fs.s3a.bucket.b.secret.key": "s", "AWS_SECRET_ACCESS_KEY": "s", "LD_PRELOAD": "x",
		"fs.s3a.encryption.key": base64.StdEncoding.EncodeToString(make([]byte, 32)),
	} {
		if err := CheckJobSettings(map[string]string{name: value}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}
