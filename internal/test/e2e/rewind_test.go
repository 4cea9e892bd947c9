package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/server/devcluster"
)

type epochReport struct {
	ClusterID  string   `json:"cluster_id"`
	LastJob    string   `json:"last_job"`
	WrittenOff int      `json:"attempts_written_off"`
	Held       []string `json:"held_jobs"`
	Tokens     []struct{ User string }
	Lacking    []string `json:"jobs_lacking_files"`
}

// startLongJob runs a shipped script, which logs its attempt and process, and ends once the file "finish" exists.
func (r *rig) startLongJob() string {
	script := r.write("long.sh", "[ x$SECRET = xsealed ] || exit 1; echo $JOBTRACKER_ATTEMPT_ID >> attempts; echo $$ >> pids; until [ -e finish ]; do sleep 0.05; done")
	spec := r.shell(`exec sh "$JOBTRACKER_TASK_DIR/long.sh"`)
	spec.Env = map[string]string{"SECRET": "sealed"}
	id := r.submit(spec, client.File{Path: script})
	r.until("the long job runs", func() bool { return len(r.words("pids")) == 1 })
	return id
}

// checkNewEpoch starts every member, and checks what both a restore and a recovery promise.
func (r *rig) checkNewEpoch(long, oldest string, old *api.Cursor) {
	r.Helper()
	r.check(r.Start(r.ctx))
	for _, pid := range r.words("pids") {
		r.until("the old history's task is killed", func() bool { return syscall.Kill(must(strconv.Atoi(pid))(r), 0) != nil })
	}
	if job := r.job(long); !job.Held || job.State.Ended() {
		r.Fatalf("the unfinished job is not held: %v", job)
	}
	r.wait(oldest, api.Job_SUCCEEDED)
	for _, cursor := range []*api.Cursor{old, {Sequence: old.Sequence}} {
		for event, err := range r.client.Watch(r.ctx, &api.WatchEventsRequest{After: cursor}) {
			if !errors.Is(err, client.ErrEventGap) {
				r.Errorf("the old cursor %v gives %v, %v", cursor, event, err)
			}
			break
		}
	}

	// A file staged now must outlast the sweep that deletes by generation.
	fresh := r.submit(r.shell(`sh "$JOBTRACKER_TASK_DIR/fresh.sh"`), client.File{Path: r.write("fresh.sh", "true")})
	r.wait(fresh, api.Job_SUCCEEDED)
	if now, before := must(ids.ParseJob(fresh))(r), must(ids.ParseJob(long))(r); now.Stamp <= before.Stamp {
		r.Errorf("the new job %s has no later stamp than %s", fresh, long)
	}
	for _, server := range r.Servers {
		if files := must(os.ReadDir(filepath.Join(server.Dir, "files")))(r); len(files) == 0 {
			r.Errorf("%s has no staged file", server.Name)
		}
	}
	before := r.words("attempts")
	r.write("finish", "")
	r.command(0, "", "job", "release", long)
	r.wait(long, api.Job_SUCCEEDED)
	if after := r.words("attempts"); len(after) != len(before)+1 || slices.Contains(before, after[len(before)]) {
		r.Errorf("the attempts were %q, and are now %q", before, after)
	}
}

func TestARestoreBeginsANewEpoch(t *testing.T) {
	r := start(t, devcluster.Config{Secure: true, Servers: 3, Nodes: 1, NodeFlags: []string{"--cpus", "4"}})
	oldest := r.submit(r.shell("true"))
	r.wait(oldest, api.Job_SUCCEEDED)
	long := r.startLongJob()
	token := strings.TrimSpace(r.command(0, "", "token", "create", "--user", "etl"))
	r.command(0, `2 jobs \(1 unfinished\) and all of the store \(1 shipped file`, "cluster", "backup", "b.tar")
	r.command(1, "--overwrite", "cluster", "backup", "b.tar")
	r.command(0, "sound backup", "cluster", "verify", "b.tar")
	whole := must(os.ReadFile(r.path("b.tar")))(r)
	r.write("altered.tar", strings.Replace(string(whole), "sleep 0.05", "sleep 0.06", 1))
	r.command(1, "damaged", "cluster", "verify", "altered.tar")

	// What follows the backup is dropped, with the IDs that it used.
	lost := r.submit(r.shell("true"))
	r.command(0, "", "job", "kill", long)
	r.wait(long, api.Job_KILLED)
	r.command(0, "", "job", "retry", long)
	r.until("the long job runs again", func() bool { return len(r.words("pids")) == 2 })
	cursor := must(r.client.Status(r.ctx, nil))(r).Cursor

	first := r.Servers[0]
	first.Kill()
	restore := []string{"cluster", "restore", "b.tar", "--data-dir", first.Dir, "--name", first.Name}
	r.command(1, "holds the state of cluster", restore...)
	r.wipe(r.Servers...)
	r.command(1, "damaged", "cluster", "restore", "altered.tar", "--data-dir", first.Dir, "--name", first.Name)
	var report epochReport
	r.commandJSON(0, &report, restore...)
	if !slices.Equal(report.Held, []string{long}) || report.WrittenOff != 1 || len(report.Tokens) != 1 || report.Tokens[0].User != "etl" {
		t.Errorf("the restore reports %+v", report)
	}
	r.checkNewEpoch(long, oldest, cursor)
	r.command(0, "etl", "token", "self", "--token", token)
	if _, err := r.client.Job(r.ctx, &api.GetJobRequest{Id: lost}); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("the ID of a lost job gives %v", err)
	}
}

func TestRecoveryFromALostQuorum(t *testing.T) {
	r := start(t, devcluster.Config{Secure: true, Servers: 3, Nodes: 1, NodeFlags: []string{"--cpus", "4"}})
	oldest := r.submit(r.shell("true"))
	r.wait(oldest, api.Job_SUCCEEDED)
	r.command(0, "", "cluster", "snapshot")
	long := r.startLongJob()
	cursor := must(r.client.Status(r.ctx, nil))(r).Cursor
	survivor := r.leader()
	others := slices.DeleteFunc(slices.Clone(r.Servers), func(m *devcluster.Member) bool { return m == survivor })
	recovery := []string{"cluster", "recover", "--data-dir", survivor.Dir}

	r.command(1, "in use", recovery...)
	r.check(survivor.Stop(r.ctx))
	r.leader()
	r.command(1, "needs no recovery", recovery...)
	others[0].Kill()
	others[1].Kill()
	r.command(0, `(?s)does not answer.*May be lost.*`+long+`.*nothing has changed`, append(recovery, "--dry-run")...)

	// The dry run has left a server of the old cluster, which can still be examined and saved.
	r.check(survivor.Start())
	r.command(1, `no quorum: 1 of 3(?s:.*)`+others[0].Name+`: TCP from .* fails`, "doctor")
	r.command(0, "sound backup", "cluster", "backup", "--stale", "stale.tar")
	survivor.Kill()

	var report epochReport
	r.commandJSON(0, &report, recovery...)
	if report.LastJob != long || !slices.Equal(report.Held, []string{long}) {
		t.Errorf("the recovery reports %+v", report)
	}
	r.check(survivor.Start())
	r.leader()
	for _, old := range others {
		r.refuses(old, "was restored or recovered as "+report.ClusterID)
	}
	r.wipe(others...)
	r.checkNewEpoch(long, oldest, cursor)
}

func TestARecoveryThatLacksAFileNamesItsJobAndStillTakesNewServers(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 2})
	id := r.submit(r.shell("true"), client.File{Path: r.write("data", "content")})
	survivor := r.leader()
	survivor.Kill()
	for _, server := range r.Servers {
		if server != survivor {
			r.wipe(server)
		}
	}
	r.check(os.RemoveAll(filepath.Join(survivor.Dir, "files")))
	var report epochReport
	r.commandJSON(0, &report, "cluster", "recover", "--data-dir", survivor.Dir)
	if !slices.Equal(report.Lacking, []string{id}) {
		t.Errorf("the recovery reports %+v", report)
	}
	r.check(r.Start(r.ctx))
	r.command(0, "files was lost", "job", "why", id)
}

func TestAnIdleClusterHasNoEventsAfterARestore(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1})
	r.wait(r.submit(r.shell("true")), api.Job_SUCCEEDED)
	r.command(0, "added", "events", "--no-follow")
	r.command(0, "", "cluster", "backup", "b.tar")
	r.wipe(r.Servers...)
	r.command(0, "", "cluster", "restore", "b.tar", "--data-dir", r.Servers[0].Dir, "--name", r.Servers[0].Name)
	r.check(r.Start(r.ctx))
	if events := r.command(0, "no longer kept", "events", "--no-follow"); events != "" {
		t.Errorf("it has these:\n%s", events)
	}
}
