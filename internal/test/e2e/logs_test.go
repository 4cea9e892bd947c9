package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/server/devcluster"
)

// stopNodes returns once the logs of all ended attempts are in the store, or its nodes have given up.
func (r *rig) stopNodes() {
	for _, node := range r.Nodes {
		r.check(node.Stop(r.ctx))
	}
}

func (r *rig) firstAttempt(id string) string { return r.tasks(id, "")[0].Attempts[0].Id }

// firstGap returns nil for a stdout that is whole.
func (r *rig) firstGap(attemptID string) *api.LogGap {
	log := r.client.Log(r.ctx, &api.ReadLogRequest{AttemptId: attemptID})
	log.Patience = 0
	for {
		part, err := log.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if gap := must(part, err)(r).Gap; gap != nil {
			return gap
		}
	}
}

// smallStore is for crowdOut.
var smallStore = []string{"--store-size", "8M"}

// crowdOut has an attempt's log make way in the store, so that only its node has it. It leaves that node stopped.
func (r *rig) crowdOut(attemptID string) {
	r.wait(r.submit(r.shell("head -c 12000000 /dev/zero")), api.Job_SUCCEEDED)
	r.until("the log has made way", func() bool {
		r.check(r.Start(r.ctx))
		r.stopNodes()
		return r.firstGap(attemptID).GetCause() == api.LogGap_MADE_WAY
	})
}

func TestLogsAreSearchedThroughAFailoverOnceEveryNodeIsDestroyed(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 3, Nodes: 2, Secure: true, ServerFlags: steady})
	tokenOf := func(user string) string {
		return must(r.client.CreateToken(r.ctx, &api.CreateTokenRequest{User: user, Role: api.Token_USER}))(r).Secret
	}
	etl, analyst := tokenOf("etl"), tokenOf("analyst")
	r.token = etl
	r.command(0, "", "submit", "--array", "1-4", "--", "sh", "-c", `seq 20000; echo "done $JOBTRACKER_TASK_INDEX" >&2`)
	r.command(0, "", "submit", "--retries", "13", "--retry-delay", "0s", "--", "./private-program")
	r.wait("1", api.Job_SUCCEEDED)
	r.wait("2", api.Job_FAILED)
	r.stopNodes()
	r.wipe(r.Nodes...)

	search := r.client.SearchLogs(r.ctx, &api.SearchLogsRequest{JobId: "1", Pattern: `^\d+$`, PageBytes: 10_000})
	var found []byte
	for killed := false; ; {
		part, err := search.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		found = append(found, must(part, err)(r).Data...)
		if !killed && part.Index == 2 {
			r.leader().Kill()
			killed = true
		}
	}
	r.equal(string(found), strings.Repeat(sequence(20000), 4))
	r.equal(r.command(0, "", "job", "logs", "1", "--stdout", "--no-labels"), string(found))
	r.equal(r.command(0, "", "job", "logs", "1", "--stderr", "--grep", "DONE [23]", "-i"), "[2] done 2\n[3] done 3\n")
	// Attempts that never started have rows, and logs that are known to be empty.
	r.command(0, `\A\z`, "job", "logs", "2", "--attempt", "0")
	r.command(0, `(?s)(private-program.*){15}`, "job", "show", "2", "--tasks")

	r.token = analyst
	r.command(1, "belongs to etl", "job", "logs", "1")
	r.command(2, "belongs to etl", "job", "logs", "1", "--grep", "done")
	r.command(2, "belongs to etl", "job", "logs", "-f", "1", "--grep", "done")
	var shown struct {
		Tasks []struct {
			Attempts []struct{ Node, Diagnostics string }
		}
	}
	r.commandJSON(0, &shown, "job", "show", "2", "--tasks")
	if attempts := shown.Tasks[0].Attempts; len(attempts) != 14 || attempts[0].Node == "" || strings.Contains(fmt.Sprint(attempts), "private-program") {
		t.Errorf("another user sees %v", attempts)
	}
}

func TestAFloodsGapsAreStatedWhereTheyLie(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, NodeFlags: []string{"--log-size", "64K"}})
	whole, id := sequence(1_000_000), r.submit(r.shell("seq 1000000"))
	r.wait(id, api.Job_SUCCEEDED)
	check := func(cause string) {
		offset, gaps := 0, 0
		for line := range strings.Lines(r.command(1, "the output is not whole", "job", "logs", id, "--json")) {
			var item struct {
				Text string
				Gap  *struct {
					Offset int
					Size   int `json:"size_bytes"`
					Cause  string
				}
			}
			r.check(json.Unmarshal([]byte(line), &item))
			switch {
			case item.Gap != nil && item.Gap.Offset == offset && item.Gap.Cause == "DROPPED":
				offset, gaps = offset+item.Gap.Size, gaps+1
			case item.Gap == nil && strings.HasPrefix(whole[offset:], item.Text):
				offset += len(item.Text)
			default:
				t.Fatalf("at byte %d comes %s", offset, line)
			}
		}
		if offset != len(whole) || gaps == 0 {
			t.Fatalf("lines and %d gaps come to %d of %d bytes", gaps, offset, len(whole))
		}
		stated := `task 0, stdout of attempt_\w+: \d+ bytes are missing from byte \d+: ` + cause
		r.equal(r.command(2, stated, "job", "logs", id, "--grep", "^(1|1000000)$", "--retry-for", "1s"), "1\n1000000\n")
		r.command(1, stated, "job", "logs", id, "--tail", "1M", "--retry-for", "1s")
		r.equal(r.command(0, "", "job", "logs", id, "--tail", "8B"), "1000000\n")
		r.equal(r.command(0, "", "job", "logs", id, "--lines", "2"), "999999\n1000000\n")
		if _, page := r.request(http.MethodGet, r.Servers[0], "/logs/"+r.firstAttempt(id), ""); !regexp.MustCompile(`(?s)^1\n.*\n\[jobtracker: \d+ bytes are missing from byte \d+: ` + cause + `.*\n1000000\n$`).MatchString(page) {
			t.Errorf("the page has %.200q", page)
		}
	}
	check("node n1 dropped the middle")
	r.command(1, `\d+ bytes are missing from byte \d+: node n1 dropped the middle`, "job", "logs", "-f", id)
	log := r.client.Log(r.ctx, &api.ReadLogRequest{AttemptId: r.firstAttempt(id)})
	if text, err := io.ReadAll(log); !errors.Is(err, client.ErrLogIncomplete) || !strings.Contains(err.Error(), "dropped the middle") || int(log.Dropped()) != len(whole)-len(text) {
		t.Errorf("the SDK read %d bytes, dropped %d and ended with %v", len(text), log.Dropped(), err)
	}

	r.stopNodes()
	r.check(os.RemoveAll(r.Nodes[0].Dir))
	r.check(r.client.ForgetNode(r.ctx, &api.ForgetNodeRequest{Name: "n1"}))
	check("they were passed over in a flood")
}

func TestALogThatHasMadeWayComesFromItsNodeOrIsMissed(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, ServerFlags: smallStore, NodeFlags: []string{"--log-count", "6"}})
	for _, script := range []string{"echo hello", "echo brief; exit 3", "true", "seq 10000; exit 3"} {
		must(r.client.Wait(r.ctx, r.submit(r.shell(script)), nil))(r)
	}
	r.crowdOut(r.firstAttempt("4"))
	const madeWay = `bytes are missing from byte \d+: the log has made way for newer work, within the share that \S+ has of the store, and `
	r.command(1, "6 "+madeWay+"the log on node n1 cannot be read", "job", "logs", "1", "--retry-for", "1s")
	// The state has the end of a failure's log, and knows an empty one.
	r.equal(r.command(0, "", "job", "logs", "2"), "brief\n")
	r.command(0, `\A\z`, "job", "logs", "3")
	r.command(1, "(?s)\n10000\n.*46846 "+madeWay, "job", "logs", "4", "--retry-for", "1s")

	// A reader waits for a node that may return.
	waiting := r.startPiped("job", "logs", "4", "--retry-for", "1m")
	r.until("it misses the node", func() bool { return strings.Contains(waiting.said(), "cannot be read") })
	r.check(r.Start(r.ctx))
	r.equal(waiting.finish(0, ""), sequence(10000))

	r.check(r.Nodes[0].Pause())
	r.command(1, "6 "+madeWay+"the log on node n1 cannot be read", "job", "logs", "1", "--retry-for", "1s")
	r.check(r.Nodes[0].Resume())
	r.check(r.WaitReady(r.ctx))

	// A copy that is short, as after a crash of the machine, shows no gap by itself.
	r.check(os.Truncate(r.Nodes[0].Dir+"/logs/"+r.firstAttempt("1")+"/stdout.0", 2))
	r.equal(r.command(1, "4 "+madeWay+"node n1 did not keep the end", "job", "logs", "1"), "he")
	r.command(0, "", "run", "--array", "1-6", "--", "true")
	r.until("the node has removed it", func() bool {
		return strings.Contains(r.firstGap(r.firstAttempt("1")).Reason, "does not have the log any more")
	})
	r.command(1, "6 "+madeWay+"node n1 does not have the log any more", "job", "logs", "-f", "1")
}

func TestTheLogOfALostNodeEndsInAGap(t *testing.T) {
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, ServerFlags: []string{"--node-grace", "2s"}})
	spec := r.shell("echo begun; exec sleep 600")
	spec.NoRerun = true
	id := r.submit(spec)
	r.awaitStoreStatus("the log has arrived", func(s *api.StoreStatus) bool { return s.LogBytes > 0 })
	r.Nodes[0].Kill()
	r.wait(id, api.Job_FAILED)
	const lost = "whatever follows byte 6 is missing: node n1 was lost before the end of the log had reached the store"
	for _, more := range [][]string{nil, {"-f"}, {"--lines", "1"}, {"--tail", "1K"}} {
		r.equal(r.command(1, lost, append([]string{"job", "logs", id, "--stdout"}, more...)...), "begun\n")
	}
	if _, page := r.request(http.MethodGet, r.Servers[0], "/jobs/"+id, ""); !strings.Contains(page, "begun\n\n[jobtracker: "+lost) {
		t.Errorf("the page is %s", page)
	}
}

func TestAStoreThatIsDownIsNamedAndTheStateStillAnswers(t *testing.T) {
	place := filepath.Join(t.TempDir(), "store")
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1, ServerFlags: []string{"--store", place}})
	r.command(0, "", "submit", "--retries", "13", "--retry-delay", "0s", "--", "sh", "-c", "echo try $JOBTRACKER_ATTEMPT; test $JOBTRACKER_ATTEMPT = 13")
	r.wait("1", api.Job_SUCCEEDED)
	r.stopNodes()
	r.until("the store is down", func() bool {
		r.awaitStoreStatus("all has moved", func(s *api.StoreStatus) bool {
			return s.WaitingRows == 0 && s.LogBytes%4096+s.ResultBytes%4096 == 0 && s.UnmovedFiles == 0
		})
		r.check(r.Servers[0].Stop(r.ctx))
		r.check(os.Rename(place, place+".away"))
		r.check(r.Servers[0].Start())
		task := r.tasks("1", "")[0]
		if task.Incomplete != "" && r.firstGap(task.Attempts[len(task.Attempts)-1].Id) != nil {
			return true
		}
		// The server still had a copy.
		r.check(os.RemoveAll(place))
		r.check(os.Rename(place+".away", place))
		return false
	})
	r.command(1, "7 bytes are missing from byte 0: the store cannot be read", "job", "logs", "1", "--retry-for", "1s")
	r.command(2, "task 0: all of it is missing: the store cannot be read", "job", "logs", "1", "--attempt", "0", "--grep", "try", "--retry-for", "1s")
	r.command(1, `(?s)( n1 .*){12}the list may lack attempts or their details, from task 0 on: the store cannot be read`, "job", "show", "1", "--tasks")

	r.check(r.Start(r.ctx))
	r.equal(r.command(0, "", "job", "logs", "1"), "try 13\n")
}
