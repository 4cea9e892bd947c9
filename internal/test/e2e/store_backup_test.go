package e2e

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/control/backup"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/store"
)

type storeAfterRewind struct {
	Store         backup.Inventory
	LostFiles     int64    `json:"lost_files"`
	LackingOutput []string `json:"jobs_lacking_output"`
}

// restoreWithoutNodes destroys every member, and starts the servers again from a backup.
func (r *rig) restoreWithoutNodes(file string) (report storeAfterRewind) {
	r.Helper()
	r.wipe(r.Servers...)
	for _, node := range r.Nodes {
		node.Kill()
	}
	r.commandJSON(0, &report, "cluster", "restore", file, "--data-dir", r.Servers[0].Dir, "--name", r.Servers[0].Name)
	r.startOnlyServers()
	return report
}

func (r *rig) startOnlyServers() {
	for _, server := range r.Servers {
		r.check(server.Start())
	}
	r.check(r.WaitReady(r.ctx))
}

// checkLeftWork is for a job of leaveWork.
func (r *rig) checkLeftWork(id, word string) {
	r.Helper()
	r.command(0, "(?m)^"+word+"$", "job", "logs", id)
	to := r.TempDir()
	r.command(0, "", "job", "fetch", id, "--to", to)
	if got := string(must(os.ReadFile(filepath.Join(to, "out.txt")))(r)); got != word+"\n" {
		r.Errorf("the result of %s is %q", id, got)
	}
}

func (r *rig) backupContents(server *devcluster.Member) *backup.Contents {
	var archive bytes.Buffer
	r.check(r.clientOfOnly(server).Backup(r.ctx, &api.BackupRequest{}, &archive, nil))
	return must(backup.Read(&archive, nil))(r)
}

// awaitSealedWork returns a backup of a cluster that has logs and results, and nothing on its way.
func (r *rig) awaitSealedWork() (contents *backup.Contents) {
	r.awaitStoreStatus("logs and results are sealed and in their place", func(s *api.StoreStatus) bool {
		if s.WaitingRows+s.UnmovedFiles > 0 || s.LogBytes == 0 || s.LogBytes%4096+s.ResultBytes%4096 > 0 {
			return false
		}
		contents = r.backupContents(r.leader())
		return len(backup.OpenSegments(contents.State.View())) == 0
	})
	return contents
}

func TestABackupHoldsTheStoreWithItsOpenSegmentsOrSaysWhatItLeavesOut(t *testing.T) {
	r := start(t, devcluster.Config{Secure: true, Servers: 3, Nodes: 1, ServerFlags: steady, NodeFlags: []string{"--cpus", "4"}})
	sealed := r.leaveWork("confidential")
	r.awaitSealedWork()
	// It keeps a segment of logs open.
	talker := r.submit(r.shell("echo first; while :; do sleep 0.2; echo more; done"))
	before := must(r.client.Status(r.ctx, nil))(r).Store.LogBytes
	r.awaitStoreStatus("the store has its first line", func(s *api.StoreStatus) bool { return s.LogBytes > before && s.LogBytes%4096 > 0 })
	newest := r.leaveWork("newest")

	// A follower that has lost its copies must take the others'.
	follower := r.follower()
	for _, path := range must(filepath.Glob(filepath.Join(follower.Dir, "*s", "*-*")))(r) {
		if folder := filepath.Base(filepath.Dir(path)); folder == "files" || folder == "segments" {
			r.check(os.RemoveAll(path))
		}
	}
	var archive bytes.Buffer
	r.check(r.clientOfOnly(follower).Backup(r.ctx, &api.BackupRequest{}, &archive, nil))
	if contents := must(backup.Read(bytes.NewReader(archive.Bytes()), nil))(r); len(contents.Copies.Open) == 0 || contents.Manifest.Store.Held != contents.Store.Held {
		t.Fatalf("it holds %+v, and its manifest says %+v", contents.Copies, contents.Manifest)
	}
	r.write("whole.tar", archive.String())
	r.command(0, `all of the store \(.* of logs, .* of results\)`, "cluster", "verify", "whole.tar")
	r.command(0, `(?s)none of the store.*warning: the backup leaves out .*logs, .*results, which a restore would lose`, "cluster", "backup", "--include", "files", "small.tar")
	r.command(2, "--include is disks, all or files", "cluster", "backup", "--include", "logs", "other.tar")

	if report := r.restoreWithoutNodes("whole.tar"); report.LostFiles != 0 || report.Store.Held.Logs.Files < 2 {
		t.Errorf("the restore reports %+v", report)
	}
	r.checkLeftWork(sealed, "confidential")
	r.command(0, "", "job", "fetch", newest, "--to", "newest")
	if got := r.words("newest/out.txt"); !slices.Equal(got, []string{"newest"}) {
		t.Errorf("the newest result is %q", got)
	}
	r.command(1, "(?m)^first$", "job", "logs", talker) // Its end is not known.

	if report := r.restoreWithoutNodes("small.tar"); report.LostFiles < 3 || !slices.Contains(report.LackingOutput, sealed) {
		t.Errorf("the restore reports %+v", report)
	}
	r.command(1, "store", "job", "logs", "--retry-for", "100ms", sealed)
	r.command(1, "not in the backup", "job", "fetch", sealed, "--to", "lost")
}

// stalledWriter takes nothing until it may go on.
type stalledWriter struct {
	io.Writer
	begun, goOn chan struct{}
	stalled     bool
}

func (w *stalledWriter) Write(data []byte) (int, error) {
	if !w.stalled {
		w.stalled = true
		close(w.begun)
		<-w.goOn
	}
	return w.Writer.Write(data)
}

// beginStalledBackup returns once a server has begun a backup, which gets no further until finish is called.
func (r *rig) beginStalledBackup(server *devcluster.Member, include api.BackupRequest_Include, name string) (finish func()) {
	file, pinned, done := must(os.Create(r.path(name)))(r), r.clientOfOnly(server), make(chan error, 1)
	slow := &stalledWriter{Writer: file, begun: make(chan struct{}), goOn: make(chan struct{})}
	go func() { done <- pinned.Backup(r.ctx, &api.BackupRequest{Include: include}, slow, nil) }()
	select {
	case <-slow.begun:
	case err := <-done:
		r.Fatalf("the backup has not begun: %v", err)
	}
	return func() {
		close(slow.goOn)
		r.check(errors.Join(<-done, file.Close()))
	}
}

func (r *rig) killAndDelete(id string) {
	r.command(0, "", "job", "kill", id)
	r.wait(id, api.Job_KILLED)
	r.command(0, "", "job", "delete", id)
}

func TestABackupKeepsItsFilesOnTheDisksUntilItEnds(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1})
	onDisk := func() int { return len(must(os.ReadDir(filepath.Join(r.Servers[0].Dir, "files")))(r)) }
	// Each is more than a connection holds.
	first, second := r.shipRandomFile(16<<20), r.shipRandomFile(16<<20)
	finish := r.beginStalledBackup(r.Servers[0], api.BackupRequest_DISKS, "b.tar")
	r.killAndDelete(first)
	r.killAndDelete(second)
	r.killAndDelete(r.shipRandomFile(10))
	r.until("the newer file is deleted", func() bool { return onDisk() <= 2 })
	finish()
	r.command(0, `all of the store \(2 shipped files of 32 MiB\)`, "cluster", "verify", "b.tar")
	r.until("the others are deleted too", func() bool { return onDisk() == 0 })
}

func TestABackupOfAllStaysWholeWhileItsJobsAreDeleted(t *testing.T) {
	place := t.TempDir()
	r := start(t, devcluster.Config{Servers: 3, Nodes: 1, ServerFlags: append([]string{"--store", place}, steady...)})
	placed := func() []string { return must(filepath.Glob(filepath.Join(place, "*", "*-*")))(r) }
	disksAreEmpty := func() bool {
		return len(must(filepath.Glob(filepath.Join(r.Servers[0].Dir, "..", "s*", "files", "*")))(r)) == 0
	}
	work := r.leaveWork("placed")
	// It comes before the segments, and is more than a connection holds.
	large := r.shipRandomFile(24 << 20)
	r.awaitSealedWork()
	r.until("the servers have deleted their copies, which a backup would keep", disksAreEmpty)
	r.command(0, `(?s)none of the store.*warning: the backup leaves out what lies under file:`+place+`.*1 shipped file of 24 MiB.*--include all`, "cluster", "backup", "disks.tar")
	files := placed()

	finish := r.beginStalledBackup(r.follower(), api.BackupRequest_ALL, "all.tar")
	r.command(0, "", "job", "delete", work)
	r.killAndDelete(large)
	r.awaitStoreStatus("the state has dropped all", func(s *api.StoreStatus) bool { return s.Files == 0 })
	// What is newer than the backup comes and goes meanwhile, which shows that the place has been swept.
	newer := r.shipRandomFile(10)
	r.until("the newer file is only in the place", func() bool { return len(placed()) > len(files) && disksAreEmpty() })
	r.killAndDelete(newer)
	r.until("the newer file is swept", func() bool { return len(placed()) <= len(files) })
	finish()
	r.command(0, `all of the store \(1 shipped file of 24 MiB, .* of logs, .* of results\)`, "cluster", "verify", "all.tar")

	// What lies under --store is not lost with the servers, and is counted once it is gone.
	if report := r.restoreWithoutNodes("disks.tar"); report.LostFiles != 0 || report.Store.UnderStore.Sum().Files != int64(len(files)) {
		t.Errorf("the restore reports %+v", report)
	}
	r.checkLeftWork(work, "placed")
	r.Servers[0].Kill()
	r.wipe(r.Servers[1:]...)
	r.check(os.RemoveAll(place))
	r.command(0, `Under --store +1 shipped file of 24 MiB`, "cluster", "recover", "--data-dir", r.Servers[0].Dir)
	r.startOnlyServers()
	r.awaitStoreStatus("the files count as lost", func(s *api.StoreStatus) bool { return s.LostFiles == int64(len(files)) })
	r.command(1, `lacks \d+ files of the store`, "doctor")
	r.command(1, `lacks \d+ files of the store that no server could supply`, "cluster", "backup", "--include", "all", "lacking.tar")

	r.restoreWithoutNodes("all.tar")
	r.checkLeftWork(work, "placed")
	r.until("all lies in the new cluster's place", func() bool { return len(placed()) == len(files) })
}

func TestARecoveryKeepsASegmentUnderItsOpenNameAndCountsOneThatIsGone(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1})
	id := r.leaveWork("renamed")
	view, server := r.awaitSealedWork().State.View(), r.Servers[0]
	server.Kill()
	r.Nodes[0].Kill()
	for o := range store.Objects(view) {
		whole, open := filepath.Join(server.Dir, "files", o.Name()), filepath.Join(server.Dir, "segments", store.GrowingName(o.Segment).String())
		content := must(os.ReadFile(whole))(r)
		r.check(os.Remove(whole))
		r.check(os.RemoveAll(open))
		if o.Segment.Class == statepb.Segment_RESULTS {
			r.check(os.WriteFile(open, content, 0o600))
		}
	}
	text := r.command(0, `(?s)Store +\S+ \S+ of results\nLost +\S+ \S+ of logs\nLack output +1 job: `+id, "cluster", "recover", "--data-dir", server.Dir)
	if strings.Contains(text, "Under --store") {
		t.Errorf("it says:\n%s", text)
	}
	r.startOnlyServers()
	r.command(0, "", "job", "fetch", id, "--to", "fetched")
	if got := r.words("fetched/out.txt"); !slices.Equal(got, []string{"renamed"}) {
		t.Errorf("the result is %q", got)
	}
	r.command(1, "store", "job", "logs", "--retry-for", "100ms", id)
}
