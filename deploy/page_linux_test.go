package deploy

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/internal/test/clustertest"
)

var withHosts = flag.Bool("hosts", false, "follow docs/deployment.md on hosts made of namespaces")

// reader is an operator who works through the page's code blocks in order.
type reader struct {
	*site
	blocks []block
}

type block struct{ heading, script string }

func readPage(t *testing.T) (blocks []block) {
	heading := ""
	for _, match := range regexp.MustCompile("(?ms)^## ([^\n]*)|^```\\w*\n(.*?)^```").FindAllStringSubmatch(contents(t, "../docs/deployment.md"), -1) {
		if match[1] != "" {
			heading = match[1]
		} else {
			blocks = append(blocks, block{heading, match[2]})
		}
	}
	return blocks
}

// follow runs the page's next block, and wants these patterns in its output.
func (r *reader) follow(heading string, patterns ...string) {
	r.t.Helper()
	if len(r.blocks) == 0 || r.blocks[0].heading != heading {
		r.t.Fatalf("the page's next block is not under %q; it has %q left", heading, r.blocks)
	}
	began := time.Now()
	output := r.expect(r.blocks[0].script, patterns...)
	r.t.Logf("%s (%.1fs)\n%s", heading, time.Since(began).Seconds(), regexp.MustCompile(`(?m)^(Selecting|\(Reading|Preparing|Unpacking|Setting up|Processing).*\n`).ReplaceAllString(output, ""))
	r.blocks = r.blocks[1:]
}

func (r *reader) expect(script string, patterns ...string) string {
	r.t.Helper()
	output := r.run(script)
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(output) {
			r.t.Fatalf("%s\nprinted no %q:\n%s", script, pattern, output)
		}
	}
	return output
}

func (r *reader) refused(script, pattern string) {
	r.t.Helper()
	r.expect("if "+script+"; then exit 1; fi", pattern)
}

func as(user string) string { return "JOBTRACKER_TOKEN=$(cat " + user + ".token) " }

// settle waits until exactly these servers and these ready nodes make a cluster that can lose one server.
func (r *reader) settle(servers, nodes string) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Millisecond) {
		output, _ := r.try("jobtracker status --json")
		var status struct {
			Servers, Nodes []struct{ Name, State string }
			Tolerated      int `json:"failures_tolerated"`
		}
		_ = json.Unmarshal([]byte(output), &status) // an error leaves it empty
		var haveServers, haveNodes []string
		for _, server := range status.Servers {
			haveServers = append(haveServers, server.Name)
		}
		for _, node := range status.Nodes {
			if node.State == "ready" {
				haveNodes = append(haveNodes, node.Name)
			}
		}
		slices.Sort(haveServers)
		slices.Sort(haveNodes)
		if status.Tolerated == 1 && strings.Join(haveServers, " ") == servers && strings.Join(haveNodes, " ") == nodes {
			return
		} else if time.Now().After(deadline) {
			r.t.Fatalf("want the servers %s and the nodes %s:\n%s", servers, nodes, output)
		}
	}
}

// usersWork checks that each user's token works, and that its tasks get that account.
func (r *reader) usersWork() {
	r.t.Helper()
	for _, user := range []string{"etl", "analyst"} {
		r.expect(as(user)+"jobtracker run -- id -un", "^"+user+"$")
	}
}

// startLongJob starts a job on a node. It notes each start in /tmp/NAME.starts there, and ends once /tmp/NAME.finish exists.
func (r *reader) startLongJob(name, node string) (id string) {
	id = r.run(as("etl") + "jobtracker submit --cpus 0.1 --constraint name=" + node +
		" -- sh -c 'echo started >>/tmp/" + name + ".starts; until [ -e /tmp/" + name + ".finish ]; do sleep 0.5; done' 2>/dev/null")
	r.await("ssh root@" + node + " test -s /tmp/" + name + ".starts")
	return id
}

func (r *reader) givePackage(binary, version, name string) {
	deb := filepath.Join(r.t.TempDir(), name)
	architecture, err := exec.Command("dpkg", "--print-architecture").Output()
	check(r.t, err)
	command := exec.Command("./package.sh", binary, version, strings.TrimSpace(string(architecture)), deb)
	command.Env, command.Stderr = append(os.Environ(), "DPKG_DEB_COMPRESSOR_TYPE=none"), os.Stderr
	check(r.t, command.Run())
	r.give(deb, "/root/"+name)
}

func TestFollowThePage(t *testing.T) {
	if !*withHosts || os.Geteuid() != 0 {
		t.Skip("TestFollowThePage makes namespaces: run make test-deployment as root")
	}
	t.Run("from the last release", func(t *testing.T) { followThePage(t, clustertest.Released(t), "--finalize raises it to 2") })
	t.Run("from this one", func(t *testing.T) { followThePage(t, clustertest.Binary(t), "nothing to finalize") })
}

func followThePage(t *testing.T, binary, afterUpgrade string) {
	next := clustertest.Binary(t)
	r := &reader{newSite(t), readPage(t)}
	r.givePackage(binary, "1.0", "jobtracker.deb")
	r.givePackage(next, "2.0", "jobtracker-next.deb")
	r.run("dpkg -i jobtracker.deb")
	r.powerOn("host1", "host2", "host3", "host4", "host5")

	if commands := strings.Count(r.blocks[0].script, "\n"); commands != 5 {
		t.Errorf("the five commands are %d", commands)
	}
	r.follow("A cluster in five commands", "^host[123]$")
	r.follow("Add a node")
	r.settle("host1 host2 host3", "host1 host2 host3 host5")
	r.refused("JOBTRACKER_TOKEN= jobtracker job list", "token")

	r.follow("Add users", `^uid=\d+\(etl\)`)
	r.usersWork()
	r.refused(as("etl")+"jobtracker run --constraint name=host1 -- cat /etc/jobtracker/credentials/server/key.pem", "Permission denied")
	r.expect("echo from a shipped file >note; "+as("etl")+"jobtracker run --file note -- cat note", "^from a shipped file$")
	throughout := map[string]string{"host1": r.startLongJob("throughout", "host1"), "host5": r.startLongJob("throughout", "host5")}
	r.refused(as("analyst")+"jobtracker job kill "+throughout["host1"], "analyst")

	r.destroy("host3")
	r.follow("Replace a server", "host4 has replaced host3")
	r.settle("host1 host2 host4", "host1 host2 host4 host5")

	r.follow("Upgrade", `host1\s+dev`, `host2\s+dev`, `host4\s+dev`, afterUpgrade)
	r.follow("Upgrade", "at version 2")
	r.settle("host1 host2 host4", "host1 host2 host4 host5")
	r.expect("jobtracker cluster upgrade --json", `"outdated_nodes": \[\]`)
	r.usersWork()
	r.expect("jobtracker run -- id -un", "^jt-")
	for node, id := range throughout {
		r.run("ssh root@" + node + " touch /tmp/throughout.finish; jobtracker job wait " + id)
		if starts := r.run("ssh root@" + node + " cat /tmp/throughout.starts"); starts != "started" {
			t.Errorf("the task on %s did not run on through the replacement and the upgrade: %q", node, starts)
		}
	}

	unfinished := r.startLongJob("unfinished", "host5")
	withFile := r.run(as("analyst") + "jobtracker submit --after " + unfinished + " --file note -- cat note 2>/dev/null")
	r.follow("Back up")
	afterBackup := r.run(as("etl") + "jobtracker submit -- true 2>/dev/null")
	r.run("jobtracker job wait " + afterBackup)
	releaseHeld := func() {
		t.Helper()
		r.expect("jobtracker job why "+unfinished, "job release")
		r.run("ssh root@host5 touch /tmp/unfinished.finish; jobtracker job release " + unfinished + " " + withFile + "; jobtracker job wait " + withFile)
		r.expect("jobtracker job logs "+withFile, "^from a shipped file$")
	}

	// An entry that host1 had not yet received would rightly be lost.
	r.run("jobtracker cluster transfer host1")
	r.destroy("host2", "host4")
	r.refused("jobtracker submit --retry-for 2s -- true", "leader|quorum|unknown")
	r.follow("Recover from a lost quorum", "nothing has changed", "host2 .* does not answer")
	r.powerOn("host2", "host4")
	r.follow("Recover from a lost quorum", unfinished)
	r.settle("host1 host2 host4", "host1 host2 host4 host5")
	r.expect("jobtracker job show "+afterBackup, "SUCCEEDED")
	releaseHeld()
	r.usersWork()
	afterRecovery := r.run("jobtracker submit -- true 2>/dev/null")

	r.destroy("host1", "host2", "host4", "host5")
	r.powerOn("host3", "host4", "host5")
	r.follow("Restore into a new cluster", `etl\s+user`, `analyst\s+user`)
	r.settle("host3 host4 host5", "host3 host4 host5")
	r.expect("jobtracker job show "+throughout["host5"], "SUCCEEDED")
	releaseHeld()
	r.usersWork()
	for _, lost := range []string{afterBackup, afterRecovery} {
		r.refused("jobtracker job show "+lost, lost)
	}

	r.follow("Monitoring", "^jobtracker_raft_has_leader 1$")
	if len(r.blocks) > 0 {
		t.Errorf("these blocks of the page were not run: %q", r.blocks)
	}
}
