package e2e

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/server/devcluster"
)

func TestEveryAcknowledgedJobSurvivesSIGKILLOfAllServers(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3})
	var acknowledged sync.Map
	var count atomic.Int64
	for round := range int64(2) {
		ctx, stop := context.WithCancel(r.ctx)
		var submitters sync.WaitGroup
		for worker := range 16 {
			submitters.Go(func() {
				for n := 0; ctx.Err() == nil; n++ {
					spec := r.shell("true")
					spec.Name = fmt.Sprint(round, worker, n)
					if response, err := r.client.Submit(ctx, &api.SubmitJobRequest{Spec: spec}); err == nil {
						if _, taken := acknowledged.LoadOrStore(response.Job.Id, spec.Name); taken {
							t.Errorf("%s was given twice", response.Job.Id)
						}
						count.Add(1)
					}
				}
			})
		}
		before := count.Load()
		r.until("jobs are pouring in", func() bool { return count.Load() > before+200 })
		if round == 1 {
			r.check(r.client.TakeSnapshot(r.ctx))
		}
		var kills sync.WaitGroup
		for _, server := range r.Servers {
			kills.Go(server.Kill)
		}
		kills.Wait()
		stop()
		submitters.Wait()
		r.check(r.Start(r.ctx))
	}

	kept, names := map[string]string{}, map[string]bool{}
	for job, err := range r.client.Jobs(r.ctx, &api.ListJobsRequest{PageSize: 97}) {
		kept[must(job, err)(r).Id], names[job.Name] = job.Name, true
	}
	for id, name := range acknowledged.Range {
		if kept[id.(string)] != name {
			t.Errorf("%s was acknowledged as %q, and is now %q", id, name, kept[id.(string)])
		}
	}
	if total := must(r.client.Status(r.ctx, &api.GetStatusRequest{}))(r).Submissions; int(total) != len(kept) || len(names) != len(kept) {
		t.Errorf("%d submissions are counted, and %d jobs with %d names are kept", total, len(kept), len(names))
	}
}

func (r *rig) stagedOn(server *devcluster.Member) (n int) {
	_ = filepath.WalkDir(filepath.Join(server.Dir, "files"), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			n++
		}
		return nil
	})
	return n
}

func TestShippedFilesOutliveTheirLeaderAndGoWithTheirJob(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1})
	// The follower that is away during the upload has to fetch the file, and is then the only one left from before.
	away := r.follower()
	away.Kill()
	script := client.File{Path: r.write("local/hello.sh", "#!/bin/sh\necho shipped > "+r.path("ran"))}
	id := r.submit(&api.JobSpec{Hold: true, Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"hello.sh"}}}}, script)
	old := r.leader()
	old.Kill()
	r.check(away.Start())
	r.until("the returning server has the file", func() bool { return r.stagedOn(away) == 1 })
	must(r.client.Update(r.ctx, &api.UpdateJobRequest{Id: id, Held: new(false)}))(r)
	if r.wait(id, api.Job_SUCCEEDED); strings.Join(r.words("ran"), "") != "shipped" {
		t.Error("the script did not run")
	}

	r.check(old.Start())
	refused := r.shell("true")
	refused.Queue = "x"
	if _, err := r.client.Submit(r.ctx, &api.SubmitJobRequest{Spec: refused}, client.File{Path: r.write("local/other", "other")}); err == nil {
		t.Fatal("a job for an unknown queue was accepted")
	}
	r.until("no server has a file", func() bool { return r.stagedOn(r.Servers[0])+r.stagedOn(r.Servers[1])+r.stagedOn(r.Servers[2]) == 0 })
}
