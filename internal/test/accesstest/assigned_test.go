package accesstest

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// runAs runs a script as a user, and returns its output on one line.
func (c *cluster) runAs(user, script string, flags ...string) string {
	c.t.Helper()
	out, err := c.cli(c.token(user, api.Token_USER), slices.Concat([]string{"run", "--cpus", "0.1"}, flags, []string{"--", "sh", "-c", script})...)
	c.check(err)
	return strings.Join(strings.Fields(out), " ")
}

func (c *cluster) wantRun(user, script, want string, flags ...string) {
	c.t.Helper()
	if got := c.runAs(user, script, flags...); got != want {
		c.t.Errorf("as %s, %q gave %q, want %q", user, script, got, want)
	}
}

// idOf has the cluster assign a user's ID, and runs nothing.
func (c *cluster) idOf(user string) uint32 {
	spec := shell("true")
	spec.Hold = true
	return must(c.admin.Job(c.ctx, &api.GetJobRequest{Id: c.submit(c.as(c.token(user, api.Token_USER)), spec)})).AssignedUid
}

func (c *cluster) restart(node *devcluster.Member, change func()) {
	c.t.Helper()
	c.check(node.Stop(c.ctx))
	change()
	c.check(c.Start(c.ctx))
}

func mayMount() bool {
	probe := exec.Command("true")
	probe.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	return probe.Run() == nil
}

func TestUsersWithNoAccountAreKeptApart(t *testing.T) {
	dir := publicDir(t)
	t.Parallel()
	accounts := string(must(os.ReadFile("/etc/passwd")))
	c := start(t, devcluster.Config{Dir: dir, Servers: 1, Nodes: 2, OwnAccounts: true})
	etl := c.idOf("etl")
	for _, node := range c.Nodes {
		c.wantRun("etl", `id -u; id -G; id -un; id -gn; echo $USER; touch ~/file && [ ~jt-etl/file -ef ~/file -o ~jt-etl -ef . ] && echo home`,
			fmt.Sprintf("%d %[1]d jt-etl jt-etl jt-etl home", etl), "--constraint", "name="+node.Name)
	}
	// A name that no account can have, or that could be taken for another's, gives way to the ID.
	for _, name := range []string{"ops@example.com", "1"} {
		c.wantRun(name, "id -un", fmt.Sprint("jt-", c.idOf(name)))
	}
	if mayMount() && string(must(os.ReadFile("/etc/passwd"))) != accounts {
		t.Error("the machine's accounts have changed")
	}

	const secret = "whispered-in-the-environment"
	spec := shell(`echo "$PASS" | tee file $TMPDIR/file; echo $$ $PWD $TMPDIR >told.new; mv told.new told; exec sleep 600`)
	spec.Env, spec.Submitter = map[string]string{"PASS": secret}, &api.Submitter{Umask: new(uint32(0))}
	attempt := c.firstAttempt(c.submit(c.as(c.token("etl", api.Token_USER)), spec))
	told := filepath.Join(dir, attempt.Node, "work", attempt.Id, "told")
	c.eventually("it runs", func() bool { _, err := os.Stat(told); return err == nil })
	words := strings.Fields(string(must(os.ReadFile(told))))
	look := fmt.Sprintf(`for f in /proc/%s/environ %s/file %s/file; do grep -qs whispered $f && echo read; done; kill -0 %[1]s 2>/dev/null && echo signalled; true`, words[0], words[1], words[2])
	c.wantRun("etl", look, "read read read signalled", "--constraint", "name="+attempt.Node)
	c.wantRun("analyst", look, "", "--constraint", "name="+attempt.Node)
	if c.runAs("analyst", "grep -c hidepid=invisible /proc/mounts; true") != "0" {
		c.wantRun("analyst", fmt.Sprintf("[ -e /proc/%s/cmdline ] || echo hidden", words[0]), "hidden", "--constraint", "name="+attempt.Node)
	}
	for _, path := range filesWith(dir, secret) {
		if !strings.Contains(path, attempt.Id) {
			t.Errorf("%s holds the secret", path)
		}
	}
}

func TestAnAssignedAccountIsNamedWhereItIsInTheWay(t *testing.T) {
	dir := publicDir(t)
	t.Parallel()
	c := start(t, devcluster.Config{Dir: dir, Servers: 1, Nodes: 1, OwnAccounts: true})
	c.check(os.Mkdir(dir+"/shared", 0o777))
	c.check(os.Chmod(dir+"/shared", 0o777))
	etl := c.as(c.token("etl", api.Token_USER))
	for _, test := range []struct {
		script string
		umask  uint32
		says   string
	}{
		{"touch " + dir + "/refused", 0o022, "open the files and folders that it needs"},
		{"touch " + dir + "/shared/closed", 0o077, "with the umask 077, no other account can read"},
		{"touch " + dir + "/shared/open", 0o022, ""},
		{"true", 0o077, ""},
		{"false", 0o022, ""},
	} {
		spec := shell(test.script)
		spec.Submitter = &api.Submitter{Umask: &test.umask}
		job := must(etl.Wait(c.ctx, c.submit(etl, spec), nil))
		got := c.firstAttempt(job.Id)
		named := strings.Contains(got.Diagnostics, fmt.Sprintf("ran as jt-etl (ID %d), since etl has no account on node n1", job.AssignedUid))
		if got.Account != "jt-etl" || named != (test.says != "") || !strings.Contains(got.Diagnostics, test.says) {
			t.Errorf("%q ended with %v", test.script, got)
		}
	}
}

func TestAnOperatorsTaskUserIsShared(t *testing.T) {
	dir := publicDir(t)
	t.Parallel()
	c := start(t, devcluster.Config{Dir: dir, Servers: 1, Nodes: 1, OwnAccounts: true, NodeFlags: []string{"--task-user", "nobody"}})
	c.wantRun("etl", "id -un", "nobody")
	c.wantRun("daemon", "id -un", "daemon")
}

// inContainer has a node run with an /etc of its own, which it returns. confine is a command that runs the node manager.
func (c *cluster) inContainer(node *devcluster.Member, attributes *syscall.SysProcAttr, confine string) (etc string) {
	probe := exec.Command("sh", "-c", confine+" true")
	if probe.SysProcAttr = attributes; !mayMount() || probe.Run() != nil {
		c.t.Skip("a container needs namespaces, and setpriv")
	}
	etc = node.Dir + ".etc"
	c.check(os.Mkdir(etc, 0o755))
	for _, name := range []string{"passwd", "group"} {
		c.check(os.WriteFile(filepath.Join(etc, name), must(os.ReadFile("/etc/"+name)), 0o644))
	}
	c.restart(node, func() {
		node.Launch = func(command *exec.Cmd) error {
			script := fmt.Sprintf(`mount -n --bind %s /etc; exec %s "$@"`, etc, confine)
			command.Path, command.Args, command.SysProcAttr = "/bin/sh", append([]string{"sh", "-ec", script, "sh"}, command.Args...), attributes
			return nil
		}
	})
	return etc
}

func TestANodeThatMayNotMountStillGivesNames(t *testing.T) {
	dir := publicDir(t)
	t.Parallel()
	c := start(t, devcluster.Config{Dir: dir, Servers: 1, Nodes: 1, OwnAccounts: true})
	etc := c.inContainer(c.Nodes[0], &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}, "setpriv --bounding-set -sys_admin")
	for range 2 {
		c.wantRun("etl", "id -u; id -un; id -gn; touch ~/file ~jt-etl/file", fmt.Sprint(c.idOf("etl"), " jt-etl jt-etl"))
	}
	if lines := strings.Count(string(must(os.ReadFile(etc+"/passwd"))), "jt-etl:"); lines != 1 {
		t.Errorf("the container's /etc/passwd has %d lines for the user", lines)
	}
	c.wantRun("jt-etl", "id -u; id -un", fmt.Sprint(c.idOf("jt-etl"), " jt-jt-etl"))
}

func TestANodeThatCannotUseAnIDGivesAnother(t *testing.T) {
	dir := publicDir(t)
	t.Parallel()
	c := start(t, devcluster.Config{Dir: dir, Servers: 1, Nodes: 2, OwnAccounts: true})
	few := []syscall.SysProcIDMap{{Size: 65536}}
	c.inContainer(c.Nodes[0], &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS, UidMappings: few, GidMappings: few, GidMappingsEnableSetgroups: true}, "")
	etc := c.inContainer(c.Nodes[1], &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}, "")
	// On that node, one user's ID is an account's, and the other's a group's.
	for file, line := range map[string]string{"passwd": fmt.Sprintf("payroll:*:%d:1::/:/bin/sh\n", c.idOf("etl")), "group": fmt.Sprintf("payroll:*:%d:\n", c.idOf("analyst"))} {
		c.check(os.WriteFile(filepath.Join(etc, file), append(must(os.ReadFile("/etc/"+file)), line...), 0o644))
	}
	for _, node := range c.Nodes {
		var ids []string
		for _, name := range []string{"etl", "analyst"} {
			id, got, _ := strings.Cut(c.runAs(name, "id -u; id -un", "--constraint", "name="+node.Name), " ")
			if len(id) != 5 || got != "jt-"+name || slices.Contains(ids, id) {
				t.Errorf("on %s, %s runs as %s with ID %s, after %q", node.Name, name, got, id, ids)
			}
			ids = append(ids, id)
		}
	}

	// A task keeps its name when a tool replaces the file.
	spec := shell("echo >started; until getent passwd added >/dev/null; do sleep 0.05; done; until id -un; do sleep 0.05; done")
	spec.Constraints = []*api.Constraint{{Label: "name", Values: []string{"n2"}}}
	job := c.submit(c.as(c.token("etl", api.Token_USER)), spec)
	c.eventually("it runs", func() bool { return len(must(filepath.Glob(dir+"/n2/work/*/started"))) > 0 })
	c.check(os.WriteFile(etc+"/passwd+", append(must(os.ReadFile(etc+"/passwd")), "added:*:999:999::/:/bin/sh\n"...), 0o644))
	c.check(os.Rename(etc+"/passwd+", etc+"/passwd"))
	if ended := must(c.admin.Wait(c.ctx, job, nil)); ended.State != api.Job_SUCCEEDED {
		t.Errorf("it ended as %v", ended)
	}
}

func TestANodeManagerThatIsNotRootTakesOnlyTheUsersThatItIsGiven(t *testing.T) {
	t.Parallel()
	dir, own := t.TempDir(), must(user.Current()).Username
	if os.Geteuid() == 0 {
		dir, own = publicDir(t), "nobody"
	}
	c := start(t, devcluster.Config{Dir: dir, Servers: 1, Nodes: 1, OwnAccounts: true})
	node := c.Nodes[0]
	c.restart(node, func() {
		if os.Geteuid() != 0 {
			return
		}
		const nobody = 65534
		node.Binary = dir + "/jobtracker"
		c.check(os.WriteFile(node.Binary, must(os.ReadFile(clustertest.Binary(t))), 0o755))
		c.check(exec.Command("chown", "-R", fmt.Sprint(nobody), node.Dir, c.Credentials).Run())
		node.Launch = func(command *exec.Cmd) error {
			command.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
			return nil
		}
	})
	c.wantRun(own, "id -un", own)
	etl, spec := c.as(c.token("etl", api.Token_USER)), shell("true")
	spec.WaitForNode = true
	waiting := c.submit(etl, spec)
	for command, want := range map[string]string{"job why " + waiting: "takes only the jobs of " + own, "node list": "ONLY USERS", "node show n1": "only " + own} {
		if out, err := c.cli(c.ClientConfig().Token, strings.Fields(command)...); err != nil || !strings.Contains(out, want) {
			t.Errorf("%s: %v, %s", command, err, out)
		}
	}
	c.restart(node, func() { node.Flags = append(node.Flags, "--only-users", "etl, analyst") })
	if job := must(etl.Wait(c.ctx, waiting, nil)); job.State != api.Job_SUCCEEDED {
		t.Errorf("once its user is named, the job ends as %v", job)
	}
}
