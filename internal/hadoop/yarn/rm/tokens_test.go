package rm_test

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
	pb "example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// configured returns the token that `yarn config` writes for the first admin.
func (r *rig) configured(flags ...string) ipc.Identity {
	dir := r.TempDir()
	command := exec.Command(clustertest.Binary(r), append([]string{"yarn", "config", "--dir", dir}, flags...)...)
	command.Env = r.Environ()
	if output, err := command.CombinedOutput(); err != nil {
		r.Fatalf("%v\n%s", err, output)
	}
	file := must(os.ReadFile(filepath.Join(dir, "private", "hadoop.token")))
	return ipc.Identity{Token: must(hadoopio.ParseCredentials(file)).Tokens[0].Token}
}

func (r *rig) client(token string) *client.Client {
	config := r.ClientConfig()
	config.Token = token
	c := must(client.New(config))
	r.Cleanup(c.Close)
	return c
}

func TestAHadoopTokenHasNoAdminRightsUnasked(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1})
	etl, usual, asked := r.user("etl", api.Token_USER), r.configured(), r.configured("--admin")
	id, _ := r.launch(etl)
	kill := &pb.KillApplicationRequest{ApplicationId: id}
	for _, server := range r.Servers { // Followers forward the call.
		c := must(ipc.Dial(t.Context(), server.YARNAddress, usual))
		if err := c.Call(t.Context(), ipc.ClientProtocol, "forceKillApplication", kill, &pb.KillApplicationResponse{}); ipc.ClassOf(err) != ipc.AccessControl {
			t.Errorf("through %s, an admin's usual Hadoop token killed another's application: %v", server.Name, err)
		}
		c.Close()
	}
	r.submission(usual, "true")

	identifier := &pb.YARNDelegationTokenIdentifier{}
	if err := proto.Unmarshal(asked.Token.Identifier, identifier); err != nil || identifier.GetOwner() != "admin" {
		t.Fatal(identifier, err)
	}
	raised := ipc.Identity{Token: hadoopio.NewToken(hadoopio.KindDelegation, "", asked.Token.Identifier, usual.Token.Password)}
	if c, err := ipc.Dial(t.Context(), r.Servers[0].YARNAddress, raised); err == nil {
		c.Close()
		t.Error("the usual token's password opened an admin's")
	}
	for _, bearer := range []string{hex.EncodeToString(asked.Token.Password), base64.RawURLEncoding.EncodeToString(asked.Token.Password), identifier.GetRenewer()} {
		if _, err := r.client(bearer).Caller(t.Context()); !errors.Is(err, client.ErrUnauthenticated) {
			t.Errorf("the API took a part of a Hadoop token: %v", err)
		}
	}
	user := r.client(must(r.admin.CreateToken(t.Context(), &api.CreateTokenRequest{User: "analyst"})).Secret)
	if _, err := user.AdminHadoopToken(t.Context()); !errors.Is(err, client.ErrDenied) {
		t.Errorf("a user asked for an admin's rights, and got %v", err)
	}
	r.until("the token that was asked for kills it", func() bool {
		return call[pb.KillApplicationResponse](r, asked, ipc.ClientProtocol, "forceKillApplication", kill).GetIsKillCompleted()
	})
}
