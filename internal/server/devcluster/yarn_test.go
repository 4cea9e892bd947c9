package devcluster_test

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/storage/hadoopconf"
	"example.com/jobtracker/internal/test/clustertest"
)

// callEveryServer does as a Hadoop client would with these files, and returns the token's owner.
func callEveryServer(t *testing.T, confDir, tokenFile string) string {
	properties, first := hadoopconf.ReadFile(filepath.Join(confDir, "yarn-site.xml"))
	file, second := os.ReadFile(tokenFile)
	credentials, third := hadoopio.ParseCredentials(file)
	if err := errors.Join(first, second, third); err != nil {
		t.Fatal(err)
	}
	token, servers := credentials.Tokens[0].Token, 0
	for _, p := range properties {
		if !strings.HasPrefix(p.Name, "yarn.resourcemanager.address.") {
			continue
		}
		servers++
		c, err := ipc.Dial(t.Context(), p.Value, ipc.Identity{Token: token})
		if err != nil {
			t.Fatal(err)
		}
		var nodes yarnpb.GetClusterNodesResponse
		err = c.Call(t.Context(), ipc.ClientProtocol, "getClusterNodes", &yarnpb.GetClusterNodesRequest{}, &nodes)
		if c.Close(); err != nil || len(nodes.NodeReports) != 1 || !strings.Contains(token.GetService(), p.Value) {
			t.Errorf("%s, with a token for %s, answered %v, %v", p.Value, token.GetService(), &nodes, err)
		}
	}
	if servers != 3 {
		t.Errorf("yarn-site.xml names %d servers", servers)
	}
	var identifier yarnpb.YARNDelegationTokenIdentifier
	if err := proto.Unmarshal(token.Identifier, &identifier); err != nil {
		t.Fatal(err)
	}
	return identifier.GetOwner()
}

func TestDevAndYarnConfigSetUpHadoopsClients(t *testing.T) {
	binary := clustertest.Binary(t)
	t.Setenv("HADOOP_USER_NAME", "etl")
	dev := exec.CommandContext(t.Context(), binary, "dev", "--yarn", "--nodes", "1", "--port", "0", "--dir", t.TempDir())
	dev.Stderr, dev.Cancel = t.Output(), func() error { return dev.Process.Signal(os.Interrupt) }
	stdout, err := dev.StdoutPipe()
	if err = errors.Join(err, dev.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dev.Wait() })
	for lines, left := bufio.NewScanner(stdout), 5; left > 0; left-- {
		if !lines.Scan() {
			t.Fatal("dev printed too few variables")
		}
		name, value, _ := strings.Cut(strings.TrimPrefix(lines.Text(), "export "), "=")
		t.Setenv(name, value)
	}
	if owner := callEveryServer(t, os.Getenv("HADOOP_CONF_DIR"), os.Getenv("HADOOP_TOKEN_FILE_LOCATION")); owner != "etl" {
		t.Errorf("dev's Hadoop token is %s's", owner)
	}

	dir := t.TempDir()
	tokenFile := filepath.Join(dir, "private", "hadoop.token")
	said, err := exec.Command(binary, "yarn", "config", "--dir", dir).CombinedOutput()
	if err != nil || !strings.Contains(string(said), "HADOOP_USER_NAME=admin") || !strings.HasSuffix(string(said), "export HADOOP_CONF_DIR="+dir+"\nexport HADOOP_TOKEN_FILE_LOCATION="+tokenFile+"\n") {
		t.Fatalf("yarn config gave %v:\n%s", err, said)
	}
	if owner := callEveryServer(t, dir, tokenFile); owner != "admin" {
		t.Errorf("the admin's Hadoop token is %s's", owner)
	}
}
