package site_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/site"
	"example.com/jobtracker/internal/storage/hadoopconf"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func status(clusterID string) *api.GetStatusResponse {
	return &api.GetStatusResponse{ClusterId: clusterID, Servers: []*api.Server{
		{Name: "s3", Address: "[::1]:8021", YarnAddress: "[::1]:8032"},
		{Name: "s2", Address: "127.0.0.2:8021"},
		{Name: "s1", Address: "localhost:8021", YarnAddress: "localhost:8032"},
	}}
}

func settings(path string) map[string]string {
	all := map[string]string{}
	for _, p := range must(hadoopconf.ReadFile(path)) {
		all[p.Name] = p.Value
	}
	return all
}

func TestEveryListenerIsNamedAndTextStaysText(t *testing.T) {
	const clusterID = `</value><!-- & "x"`
	written := must(site.Write(t.Context(), site.Config{Dir: filepath.Join(t.TempDir(), "new/conf"), Status: status(clusterID)}))
	got := settings(filepath.Join(written.Dir, "yarn-site.xml"))
	for name, want := range map[string]string{
		"ha.enabled": "true", "ha.rm-ids": "rm1,rm2", "cluster-id": clusterID,
		"address.rm1": "localhost:8032", "scheduler.address.rm2": "[::1]:8032", "webapp.address.rm1": "localhost:8021",
	} {
		if value := got["yarn.resourcemanager."+name]; value != want {
			t.Errorf("%s is %q, want %q", name, value, want)
		}
	}
	if framework := settings(filepath.Join(written.Dir, "mapred-site.xml"))["mapreduce.framework.name"]; framework != "yarn" || len(written.Environ()) != 1 {
		t.Errorf("the framework is %q, and the variables are %q", framework, written.Environ())
	}
	if _, err := site.Write(t.Context(), site.Config{Dir: t.TempDir(), Status: &api.GetStatusResponse{Servers: []*api.Server{{Name: "s1"}}}}); !errors.Is(err, site.ErrNoListener) {
		t.Errorf("with no listener: %v", err)
	}
}

func TestTheTokenFileIsPrivateAndFitsEveryServer(t *testing.T) {
	config := site.Config{Dir: t.TempDir(), Status: status("c"), Token: &api.GetHadoopTokenResponse{Identifier: []byte("who"), Password: []byte("secret")}}
	written := must(site.Write(t.Context(), config))
	if mode := must(os.Stat(written.TokenFile)).Mode(); mode != 0o600 || filepath.Dir(written.TokenFile) == written.Dir {
		t.Errorf("%s has the mode %s", written.TokenFile, mode)
	}
	token := must(hadoopio.ParseCredentials(must(os.ReadFile(written.TokenFile)))).Tokens[0].Token
	if token.GetKind() != "RM_DELEGATION_TOKEN" || string(token.Identifier) != "who" || string(token.Password) != "secret" {
		t.Errorf("the token is %v", token)
	}
	for _, want := range []string{"localhost:8032", "127.0.0.1:8032", "0:0:0:0:0:0:0:1:8032"} {
		if !slices.Contains(strings.Split(token.GetService(), ","), want) {
			t.Errorf("the service %s lacks %s", token.GetService(), want)
		}
	}
	config.Dir = filepath.Join(t.TempDir(), "a,b")
	if _, err := site.Write(t.Context(), config); err == nil || !strings.Contains(err.Error(), "comma") {
		t.Errorf("a folder with a comma: %v", err)
	}
}

func TestOnlyItsOwnUneditedFilesAreReplaced(t *testing.T) {
	dir := t.TempDir()
	yarn, mapred := filepath.Join(dir, "yarn-site.xml"), filepath.Join(dir, "mapred-site.xml")
	write := func(clusterID string, force bool) (string, error) {
		_, err := site.Write(t.Context(), site.Config{Dir: dir, Status: status(clusterID), Overwrite: force})
		return settings(yarn)["yarn.resourcemanager.cluster-id"], err
	}
	must(write("first", false))
	if id := must(write("second", false)); id != "second" {
		t.Errorf("a second run left %q", id)
	}
	edited := strings.Replace(string(must(os.ReadFile(mapred))), ">yarn<", ">local<", 1)
	must(0, os.WriteFile(mapred, []byte(edited), 0o644))
	if id, err := write("third", false); id != "second" || err == nil || !strings.Contains(err.Error(), "--overwrite") {
		t.Errorf("after an edit: %q, %v", id, err)
	}
	if id := must(write("fourth", true)); id != "fourth" || string(must(os.ReadFile(mapred+".bak"))) != edited {
		t.Errorf("--overwrite left %q, or lost the edit", id)
	}
}
