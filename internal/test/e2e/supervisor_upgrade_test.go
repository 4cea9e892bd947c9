//go:build upgrade

package e2e

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/executor/proc"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// supervisedJob runs until it is told to finish, and has a process that has left its family.
type supervisedJob struct {
	*rig
	id, name           string
	supervisor, orphan int
}

func (r *rig) startSupervised(name string) supervisedJob {
	r.Helper()
	spec := r.shell(fmt.Sprintf(`echo began; orphan=$(setsid sleep 600 >/dev/null 2>&1 & echo $!); echo $PPID $orphan >>%s
		until [ -e %[1]s.speak ]; do sleep 0.05; done; echo more; until [ -e %[1]s.finish ]; do sleep 0.05; done; kill $orphan`, name))
	spec.NoRerun, spec.Resources = true, &api.Resources{Cpus: 0.1}
	j := supervisedJob{rig: r, id: r.submit(spec), name: name}
	r.until(name+" runs", func() bool { return len(r.words(name)) == 2 })
	j.supervisor, j.orphan = must(strconv.Atoi(r.words(name)[0]))(r), must(strconv.Atoi(r.words(name)[1]))(r)
	return j
}

func isAlive(pid int) bool {
	p, found := proc.Lookup(pid)
	return found && !p.Dead
}

// finish follows the job's log as it grows, and sees it succeed.
func (j supervisedJob) finish() {
	j.Helper()
	log := j.client.Log(j.ctx, &api.ReadLogRequest{AttemptId: j.tasks(j.id, "")[0].Attempts[0].Id, Wait: true})
	for _, want := range []string{"began\n", "more\n"} {
		got := make([]byte, len(want))
		if _, err := io.ReadFull(log, got); err != nil || string(got) != want {
			j.Fatalf("the log of %s has %q, %v", j.name, got, err)
		}
		j.write(j.name+".speak", "")
	}
	j.write(j.name+".finish", "")
	j.wait(j.id, api.Job_SUCCEEDED)
}

func (j supervisedJob) kill() {
	j.Helper()
	must(j.client.Kill(j.ctx, &api.KillJobsRequest{Ids: []string{j.id}}))(j.rig)
	if j.wait(j.id, api.Job_KILLED); isAlive(j.orphan) {
		j.Errorf("a process of %s is left", j.name)
	}
}

func (r *rig) runNodeWith(binary string) {
	r.Helper()
	r.check(r.Nodes[0].Stop(r.ctx))
	r.Nodes[0].Binary = binary
	r.check(r.Start(r.ctx))
}

func TestTheReleasesSupervisorKeepsItsAttemptsAndStartsNoMore(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1})
	r.runNodeWith(clustertest.Released(t))
	followed, killed := r.startSupervised("followed"), r.startSupervised("killed")
	r.runNodeWith(clustertest.Binary(t))
	later := r.startSupervised("later")
	if later.supervisor == followed.supervisor {
		t.Error("a new attempt runs under the old supervisor")
	}
	masked := r.shell("umask >umask")
	masked.Submitter = &api.Submitter{Umask: new(uint32(0o077))}
	if r.wait(r.submit(masked), api.Job_SUCCEEDED); !slices.Equal(r.words("umask"), []string{"0077"}) {
		t.Errorf("a new attempt has the umask %q", r.words("umask"))
	}
	followed.finish()
	killed.kill()
	r.until("the old supervisor exits", func() bool { return !isAlive(followed.supervisor) })

	// The release takes the new supervisor for its own.
	r.runNodeWith(clustertest.Released(t))
	later.finish()
}

func TestANodeGoesBackToTheReleaseUnderTwoSupervisors(t *testing.T) {
	r := start(t, devcluster.Config{Binary: clustertest.Released(t), Servers: 1, Nodes: 1, Secure: true})
	earlier, lost := r.startSupervised("earlier"), r.startSupervised("lost")
	r.runNodeWith(clustertest.Binary(t))
	later, killed, ended := r.startSupervised("later"), r.startSupervised("killed"), r.startSupervised("ended")
	ended.finish()
	r.runNodeWith(clustertest.Released(t))
	earlier.finish()
	killed.kill()
	if log := r.client.Log(r.ctx, &api.ReadLogRequest{AttemptId: r.tasks(ended.id, "")[0].Attempts[0].Id}); string(must(io.ReadAll(log))(r)) != "began\nmore\n" {
		t.Error("the release has not kept a log from the newer node.db")
	}
	r.check(syscall.Kill(lost.supervisor, syscall.SIGKILL))
	if r.wait(lost.id, api.Job_FAILED); isAlive(lost.orphan) {
		t.Error("a process of the dead supervisor is left")
	}
	r.startSupervised("last").finish()
	later.finish()
}

func TestUnderTheReleasesLeaderJobsRunAsNobodyAndTheNodeRefusesUsersItself(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("running tasks as other accounts needs root")
	}
	r := start(t, devcluster.Config{Binary: clustertest.Released(t), Servers: 1, Nodes: 1, Secure: true, OwnAccounts: true})
	r.runNodeWith(clustertest.Binary(t))
	spec := &api.JobSpec{Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"sh", "-c", `[ $(id -un) = nobody ]`}}}}
	r.wait(r.submit(spec), api.Job_SUCCEEDED)
	r.Nodes[0].Flags = append(r.Nodes[0].Flags, "--only-users", "etl")
	r.runNodeWith(clustertest.Binary(t))
	id := r.submit(spec)
	r.until("the node refuses it", func() bool {
		tasks := r.tasks(id, "")
		return len(tasks) > 0 && len(tasks[0].Attempts) > 0 && strings.Contains(tasks[0].Attempts[0].Diagnostics, "takes only the jobs of etl")
	})
	r.check(r.Nodes[0].Stop(r.ctx))
}

// The release's folder does not say where its node listens, so it takes the leader to tell.
func TestACopyOfAFolderThatTheReleaseIsUsingIsRefused(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1})
	r.runNodeWith(clustertest.Released(t))
	r.copyIsRefused(r.Nodes[0])
}
