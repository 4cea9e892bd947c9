//go:build interop

package interop

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/test/clustertest"
)

// tokenFileWith returns a file of Hadoop's tokens on some node that holds a password.
func (c *yarnCluster) tokenFileWith(password []byte) (found string) {
	for _, node := range c.Nodes {
		_ = filepath.WalkDir(node.Dir, func(path string, entry fs.DirEntry, err error) error { // Files come and go.
			if err == nil && entry.Type().IsRegular() && filepath.Ext(path) != ".jar" {
				content, _ := os.ReadFile(path)
				if _, err := hadoopio.ParseCredentials(content); err == nil && bytes.Contains(content, password) {
					found = path
				}
			}
			return nil
		})
	}
	return found
}

func TestYARNAnAdminsJobGetsNoAdminRights(t *testing.T) {
	c := startYARN(t, yarnOptions{secure: true})
	config := c.ClientConfig()
	config.Token = must(c.api.CreateToken(t.Context(), &api.CreateTokenRequest{User: "etl"})).Secret
	etl := must(client.New(config))
	defer etl.Close()
	held := &api.JobSpec{Hold: true, Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"true"}}}}
	kill := c.yarn("application", "-kill", applicationID(must(etl.Submit(t.Context(), &api.SubmitJobRequest{Spec: held})).Job.Id))

	tokenFile := filepath.Join(c.conf, "private", "hadoop.token")
	admin := c.shell.with("HADOOP_USER_NAME=admin", "HADOOP_TOKEN_FILE_LOCATION="+tokenFile)
	c.shell = admin
	run := c.newCount()
	run.gate = gate(t.TempDir())
	c.await(run.gate, c.launch(c.mapReduce(run)))
	inJob := c.tokenFileWith(must(hadoopio.ParseCredentials(must(os.ReadFile(tokenFile)))).Tokens[0].Token.Password)
	if inJob == "" {
		t.Fatal("no container has the client's token, though docs/yarn.md says that they do")
	}
	c.shell = admin.with("HADOOP_TOKEN_FILE_LOCATION=" + inJob)
	c.refuses(kill, `belongs to etl`)

	c.shell = admin
	c.shell.run(t, clustertest.Binary(t), "yarn", "config", "--dir", c.conf, "--admin")
	c.prints(kill, `Killing application`)
}
