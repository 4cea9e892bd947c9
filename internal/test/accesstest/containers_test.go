package accesstest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/server/devcluster"
)

func TestYARNContainersHaveOnlyTheirAccountsRights(t *testing.T) {
	dir := publicDir(t)
	t.Parallel()
	c := start(t, devcluster.Config{Dir: dir, Servers: 1, Nodes: 1, OwnAccounts: true, YARN: true})
	c.check(os.WriteFile(dir+"/public", []byte("for all"), 0o644))
	// The master never registers, so the job fails either way.
	run := func(user, source, command string) string {
		t.Helper()
		resource := &yarnpb.LocalResource{Resource: &yarnpb.URL{Scheme: new("file"), File: &source}, Timestamp: new(must(os.Stat(source)).ModTime().UnixMilli()),
			Type: yarnpb.LocalResourceType_FILE.Enum(), Visibility: yarnpb.LocalResourceVisibility_PUBLIC.Enum()}
		launch := &yarnpb.ContainerLaunchContext{Command: []string{command}, LocalResources: []*yarnpb.StringLocalResourceMap{{Key: new("file"), Value: resource}}}
		spec, owner := shell(""), c.as(c.token(user, api.Token_USER))
		spec.Kind = &api.JobSpec_Application{Application: &api.Application{Master: &api.Application_YarnContext{YarnContext: must(proto.Marshal(launch))}}}
		spec.Constraints = []*api.Constraint{{Label: "yarn"}}
		job := must(owner.Wait(c.ctx, c.submit(owner, spec), nil))
		attempt := c.firstAttempt(job.Id)
		return attempt.Diagnostics + attempt.StderrTail
	}
	const report = `echo \$(id -un) $USER \$(cat file) \$(stat -Lc %U file $LOCAL_DIRS) ><LOG_DIR>/syslog; touch $LOCAL_DIRS/mine; exit 1`
	for user, want := range map[string]string{"daemon": "daemon daemon for all daemon daemon\n", "guest": "jt-guest guest for all jt-guest jt-guest\n"} {
		if got := run(user, dir+"/public", report); !strings.HasSuffix(got, want) {
			t.Errorf("%s got %q, want %q", user, got, want)
		}
	}
	if got := run("guest", dir+"/secret", "cat file >&2; exit 1"); !strings.Contains(got, "permission denied") || strings.Contains(got, rootSecret) {
		t.Errorf("a resource that only root may read gave %q", got)
	}
	cached := must(filepath.Glob(dir + "/n1/yarn/caches/*/*/content/public"))
	if got := run("guest", dir+"/public", "cat "+strings.Join(cached, " ")+" >&2"); len(cached) != 2 || strings.Count(got, "Permission denied") != 1 {
		t.Errorf("reading both users' copies, %q, gave %q", cached, got)
	}
	c.eventually("the applications' folders are removed", func() bool { return len(must(os.ReadDir(dir+"/n1/yarn/applications"))) == 0 })
}
