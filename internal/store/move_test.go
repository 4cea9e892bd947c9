package store

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/model/statepb"
)

func filesUnder(folder string) []string { return must(filepath.Glob(folder + "/*/*")) }

// awaitMove returns once all lies where the leader's --store says.
func (c *cluster) awaitMove() {
	c.Helper()
	c.seal()
	c.eventually(func() error {
		l := c.leader()
		for o := range Objects(l.Machine.View()) {
			if !l.Places.IsWanted(o.Place) {
				return fmt.Errorf("%s lies in %q: %+v", o.Name(), o.Place, l.Health())
			}
		}
		return nil
	})
}

func (c *cluster) stage(user, text string) (digest string, err error) {
	digest = fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
	c.do(user, &api.LeaseFileRequest{Sha256: digest, SizeBytes: int64(len(text))})
	o := Staged(c.view().File(digest))
	if err := c.leader().Stage(c.Context(), user, o, strings.NewReader(text)); err != nil {
		return "", err
	}
	c.do(user, &statepb.FileStored{Sha256: digest, Generation: o.Generation})
	return digest, nil
}

func TestTheStoreMovesBetweenTheDisksAndFoldersAndLeavesNothing(t *testing.T) {
	c := start(t, 1, "")
	a, shipped := c.runOne("etl"), must(c.stage("etl", "a shipped file"))
	first, second, alias := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "alias")
	c.check(os.Symlink(second, alias))
	var printed int64
	for _, c.url = range []string{first, second, alias, ""} {
		a.print(printed, printed+100_000)
		printed += 100_000
		c.servers[0].restart()
		c.awaitMove()
		if c.url != "" {
			c.wantEmptyDisks()
		}
		a.wantStored(stdout, printed)
		file := must(c.leader().OpenObject(t.Context(), Staged(c.view().File(shipped))))
		if got := must(io.ReadAll(file)); string(got) != "a shipped file" {
			t.Fatalf("under %q, the file is %q", c.url, got)
		}
		file.Close()
	}
	c.wantDisksToMatchState()

	a.end(api.Attempt_SUCCEEDED, nil)
	c.expireAll()
	c.seal()
	c.wantEmptyDisks()
	for _, folder := range []string{first, second} {
		c.eventually(func() error { return unless(len(filesUnder(folder)) == 0, "%q are left", filesUnder(folder)) })
	}
	c.servers[0].restart()
	c.eventually(func() error {
		return unless(len(c.view().Meta().StorePlaces) == 0, "the state has %v", c.view().Meta())
	})
}

func TestASweepRemovesOnlyWhatThisClusterHasLeft(t *testing.T) {
	c := start(t, 1, t.TempDir())
	a, gone := c.runOne("etl"), c.runOne("analyst")
	a.print(0, 1000)
	gone.print(0, 1000)
	c.awaitMove()
	gone.end(api.Attempt_SUCCEEDED, nil)
	gone.deleteJob()
	c.eventually(func() error { return unless(!anyHolds(filesUnder(c.url), gone.id), "a deleted job's log is left") })

	// A leader that crashes between a move and its commit leaves the first. A later leader would write the second.
	home, name := filepath.Dir(filesUnder(c.url)[0]), strings.Repeat("a", 64)
	orphan, newer, foreign := filepath.Join(home, name+"-1"), filepath.Join(home, name+"-1000000"), filepath.Join(c.url, "another", name+"-1")
	c.check(os.Mkdir(filepath.Dir(foreign), 0o700))
	for _, path := range []string{orphan, newer, foreign} {
		c.check(os.WriteFile(path, nil, 0o600))
	}
	c.servers[0].restart()
	c.eventually(func() error { return unless(!slices.Contains(filesUnder(c.url), orphan), "an orphan is left") })
	must(os.Stat(newer))
	must(os.Stat(foreign))
	a.wantStored(stdout, 1000)
}

func TestAFolderThatOnlyTheLeaderSeesCostsNoCopy(t *testing.T) {
	c := start(t, 3, t.TempDir())
	leader, first, second := c.roles()
	first.stopFollowing()
	second.stopFollowing()
	a := c.runOne("etl")
	a.print(0, 1000)
	c.awaitMove()
	// All that the others see of the folder is that it lacks the file.
	c.check(os.Remove(filesUnder(c.url)[0]))
	for _, s := range []*server{first, second} {
		s.stopFollowing = loop.Start(t.Context(), s.Follow)
	}
	complains := func(s *server) bool {
		problems := s.Health().Problems
		return len(problems) == 1 && strings.Contains(problems[0].Text, "keeps its own copies")
	}
	c.eventually(func() error { return unless(complains(first) || complains(second), "no server complains") })
	leader.crash()
	a.wantStored(stdout, 1000)
	c.eventually(func() error {
		return unless(anyHolds(filesUnder(c.url), a.id), "the new leader has not written it again")
	})
}

func TestUsersShareTheDisksWhileTheirFilesCannotBeMoved(t *testing.T) {
	blocked := filepath.Join(t.TempDir(), "blocked")
	if err := os.WriteFile(blocked, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	c := start(t, 1, blocked+"/store")
	c.limit.Store(1 << 40)
	flood, l := c.runOne("etl"), c.leader()
	var sent int64
	for {
		refusal, err := flood.try(l, flood.pieces(content, sent, sent+1<<20)...)
		if refusal != "" || sent > storeBytes {
			t.Fatalf("after %d bytes: %q", sent, refusal)
		}
		if err != nil {
			break
		}
		sent += 1 << 20
	}
	if _, err := c.stage("etl", "one more file"); sent != 6<<20 || err == nil || !strings.Contains(err.Error(), "has yet to be moved") {
		t.Errorf("it sent %d bytes, and then a file got %v", sent, err)
	}
	c.runOne("analyst").send(content, 0, 1<<20)
	must(c.stage("analyst", "a script"))

	c.check(os.Remove(blocked))
	flood.send(content, sent, sent+1<<20)
	c.awaitMove()
	c.wantEmptyDisks()
	flood.wantStored(content, sent+1<<20)
}
