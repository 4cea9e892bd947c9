package accesstest

import (
	"archive/zip"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/server/devcluster"
)

const rootSecret = "only-root-may-read-this"

// publicDir is a folder that every account can reach, with a file that only root may read. It skips the test unless run as root.
func publicDir(t *testing.T) string {
	if _, err := user.Lookup("daemon"); os.Geteuid() != 0 || err != nil {
		t.Skip("running tasks as other accounts needs root, and the accounts daemon and nobody")
	}
	dir := must(os.MkdirTemp("/tmp", "jobtracker-accounts-"))
	t.Cleanup(func() { os.RemoveAll(dir) })
	if err := os.Chmod(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(dir+"/secret", []byte("#!/"+rootSecret+"\n"), 0o711); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestTasksHaveOnlyTheirAccountsRights(t *testing.T) {
	dir := publicDir(t)
	t.Setenv("NODE_SECRET", rootSecret)
	t.Setenv("SHARED_SETTING", "passed")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	c := start(t, devcluster.Config{Dir: dir, Servers: 1, Nodes: 2, OwnAccounts: true, NodeFlags: []string{"--task-env", "SHARED_*"}})
	daemon, guest := c.token("daemon", api.Token_USER), c.token("guest", api.Token_USER)
	run := func(token, script string, flags ...string) string {
		t.Helper()
		out, err := c.cli(token, append(append([]string{"run", "--cpus", "0.1"}, flags...), "--", "sh", "-c", script)...)
		c.check(err)
		return strings.TrimSpace(out)
	}
	for token, want := range map[string]string{daemon: "daemon", guest: "jt-guest", c.token("root", api.Token_ADMIN): "jt-root"} {
		if got := run(token, `echo $(id -un) $USER $(id -G | grep -cw 0) >/dev/stdout`); got != want+" "+want+" 0" {
			t.Errorf("got %q, want %s outside root's group", got, want)
		}
	}
	if env := run(guest, "env"); strings.Contains(env, rootSecret) || !strings.Contains(env, "SHARED_SETTING=passed") || !strings.Contains(env, "AWS_EC2_METADATA_DISABLED=true") {
		t.Errorf("the environment is %s", env)
	}

	// With another user's task on each node, a task can use nothing of any member's but the public CAs.
	publicCAs := []string{dir + "/n1/ca.pem", dir + "/n2/ca.pem"}
	for _, node := range c.Nodes {
		spec := shell("echo kept > mine; echo logged; sleep 600")
		spec.Resources.Cpus = 1.1
		c.submit(c.as(daemon), spec)
		c.eventually("it runs", func() bool { return len(must(filepath.Glob(dir+"/n*/work/*/mine"))) > int(node.Name[1]-'1') })
	}
	var script strings.Builder
	c.check(filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if name := filepath.Base(path); path != dir && name != "node-ca.pem" && name != "tasks.socket" && !slices.Contains(publicCAs, path) {
			fmt.Fprintf(&script, "[ -r %s -o -w %[1]s ] && echo %[1]s\n", path)
		}
		return nil
	}))
	if !strings.Contains(script.String(), "n1/credentials/key.pem") || !strings.Contains(script.String(), "n1/supervisor/socket") {
		t.Fatalf("the list misses something:\n%s", &script)
	}
	if usable := run(guest, script.String()+"cat /proc/$PPID/environ 2>/dev/null; true"); usable != "" {
		t.Errorf("a task can use:\n%s", usable)
	}

	// Its working folder and its program are sought with its own rights.
	c.check(os.MkdirAll(dir+"/closed/inner", 0o700))
	for command, want := range map[*api.Command]string{
		{Argv: []string{"true"}, WorkingDir: dir + "/closed/inner"}: "cannot enter the working folder",
		{Argv: []string{dir + "/closed/missing"}}:                   "may not be executed",
		{Argv: []string{dir + "/secret"}}:                           "cannot start",
	} {
		spec := shell("")
		spec.Kind = &api.JobSpec_Command{Command: command}
		job := must(c.admin.Wait(c.ctx, c.submit(c.as(guest), spec), nil))
		if job.State != api.Job_FAILED || strings.Contains(job.String(), rootSecret) || !strings.Contains(job.Diagnostics, want) {
			t.Errorf("%v: %v", command, job)
		}
	}

	// Clean-up follows no link, and removes folders that the task locked.
	work := run(guest, "ln -s "+dir+"/closed link; mkdir -p a/b; touch a/b/c; chmod 0 a/b a .; pwd")
	c.eventually("its folder is removed", func() bool { _, err := os.Lstat(work); return err != nil })
	must(os.Stat(dir + "/closed/inner"))

	// MapReduce reads, shuffles, unpacks and writes as the account.
	c.check(os.Mkdir(dir+"/data", 0o755))
	c.check(os.Chmod(dir+"/data", 0o777))
	for i := range 6 {
		c.check(os.WriteFile(fmt.Sprint(dir, "/data/in", i), []byte("line\n"), 0o644))
	}
	archive := must(os.Create(dir + "/data/tools.zip"))
	zipped := zip.NewWriter(archive)
	must(must(zipped.Create("tool")).Write([]byte("x")))
	c.check(zipped.Close())
	c.check(archive.Close())
	c.check(os.WriteFile(dir+"/data/map.sh", []byte("#!/bin/sh\ncat >/dev/null; echo $(id -un) $(stat -Lc %U map.sh tools/tool) $JOBTRACKER_NODE\n"), 0o755))
	streaming := func(input, output, mapper string, more ...string) error {
		_, err := c.cli(daemon, append([]string{"streaming", "-D", "mapreduce.map.maxattempts=1", "-files", dir + "/data/map.sh", "-archives", dir + "/data/tools.zip#tools",
			"-input", input, "-output", output, "-mapper", mapper, "-reducer", "uniq"}, more...)...)
		return err
	}
	for job, err := range c.admin.Jobs(c.ctx, &api.ListJobsRequest{States: []api.Job_State{api.Job_RUNNING}}) {
		c.check(err)
		must(c.admin.Kill(c.ctx, &api.KillJobsRequest{Ids: []string{job.Id}}))
		must(c.admin.Wait(c.ctx, job.Id, nil))
	}
	c.check(streaming(dir+"/data/in*", dir+"/data/out", "./map.sh"))
	part := dir + "/data/out/part-00000"
	if got := string(must(os.ReadFile(part))); got != "daemon daemon daemon n1\t\ndaemon daemon daemon n2\t\n" {
		t.Errorf("the output is %q", got)
	}
	if owner := must(os.Stat(part)).Sys().(*syscall.Stat_t).Uid; strconv.Itoa(int(owner)) != must(user.Lookup("daemon")).Uid {
		t.Errorf("the output belongs to user %d", owner)
	}
	for _, paths := range [][2]string{{dir + "/secret", dir + "/data/stolen"}, {dir + "/data/in0", dir + "/closed/out"}} {
		if err := streaming(paths[0], paths[1], "cat"); err == nil || !strings.Contains(err.Error(), "permission denied") {
			t.Errorf("from %s to %s: %v", paths[0], paths[1], err)
		}
	}

	// A streaming job's diagnostics end with its stderr, which is not for others.
	if err := streaming(dir+"/data/in0", dir+"/data/failed", `sh -c "echo $WORD >&2; exit 1"`, "-cmdenv", "WORD=whispered"); err == nil || !strings.Contains(err.Error(), "whispered") {
		t.Errorf("its owner sees %v", err)
	}
	for job, err := range c.as(guest).Jobs(c.ctx, nil) {
		c.check(err)
		if seen := must(c.as(guest).Job(c.ctx, &api.GetJobRequest{Id: job.Id})).String(); strings.Contains(seen+job.String(), "whispered") {
			t.Errorf("another user sees %s", seen)
		}
	}
}

func TestDataFolderThatAccountsCannotReach(t *testing.T) {
	dir := publicDir(t)
	t.Parallel()
	c := start(t, devcluster.Config{Dir: dir + "/private", Servers: 1, Nodes: 1, OwnAccounts: true})
	out, err := c.cli(c.ClientConfig().Token, "run", "--", "sh", "-c", "touch $PWD/file $TMPDIR/file && id -un && pwd")
	c.check(err)
	name, work, _ := strings.Cut(strings.TrimSpace(out), "\n")
	if name != "jt-admin" || strings.HasPrefix(work, dir) {
		t.Errorf("it ran as %s in %s", name, work)
	}
	c.check(c.Nodes[0].Stop(c.ctx))
	if _, err := os.Stat(filepath.Dir(filepath.Dir(work))); err == nil {
		t.Errorf("the node manager left the folder above %s", work)
	}

	// An enrolment key that tasks could read stops the start.
	c.check(os.CopyFS(dir+"/loose", os.DirFS(c.Credentials+"/nodemanager")))
	c.check(os.Chmod(dir+"/loose", 0o755))
	c.check(os.Chmod(dir+"/loose/key.pem", 0o644))
	_, err = c.cli("", "nodemanager", "--credentials", dir+"/loose", "--name", "n9", "--data-dir", dir+"/n9", "--listen", "127.0.0.1:0", "--join", c.Servers[0].Address)
	if err == nil || !strings.Contains(err.Error(), "chmod") {
		t.Errorf("got %v", err)
	}
}
