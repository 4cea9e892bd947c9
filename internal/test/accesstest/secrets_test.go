package accesstest

import (
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
	"example.com/jobtracker/internal/hadoop/yarn/rm"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/node/nodemanager"
	"example.com/jobtracker/internal/server"
)

// Routes that only members and masters may call need no probe: TestEveryRouteNeedsItsRight sees them refuse every user.
func TestEveryRouteThatAUserMayCallHasAProbe(t *testing.T) {
	const usersRights = auth.Open | auth.Read | auth.Submit | auth.Admin
	mux, probed := http.NewServeMux(), map[string]bool{}
	for _, route := range server.Routes() {
		mux.Handle(route.Pattern, http.NotFoundHandler())
	}
	for _, p := range slices.Concat(reads, asks, changes) {
		method, path, _ := parseLine(string(p))
		_, pattern := mux.Handler(httptest.NewRequest(method, path, nil))
		probed[pattern] = true
	}
	for _, route := range server.Routes() {
		if route.Needs&usersRights != 0 && !probed[route.Pattern] {
			t.Errorf("%s has no probe; add one to probes_test.go", route.Pattern)
		}
	}
	port, socket := nodemanager.Routes()
	for _, route := range slices.Concat(port, socket) {
		if route.Needs&usersRights != 0 && route.Pattern != nodeHealth {
			t.Errorf("users may call %s of a node, and no probe does", route.Pattern)
		}
	}
	served, listed := rm.Methods(rm.Config{}).Methods(ipc.ClientProtocol), slices.Sorted(maps.Keys(hadoopProbes(hadoopio.ContainerID{})))
	if !slices.Equal(served, listed) {
		t.Errorf("Hadoop's clients can call %v, and the probes are for %v", served, listed)
	}
}

const nodeHealth = "GET /healthz"

// visitor is somebody who tries the routes.
type visitor struct {
	name, token string
	// may is the secrets that they may see unasked.
	may []string
}

// walker tries probes against etl's jobs, on each server in turn.
type walker struct {
	*plantation
	http    *http.Client
	targets []*strings.Replacer
	turn    int
	// statuses holds all that each probe has got, and seen each secret that each visitor has.
	statuses map[probe][]int
	seen     map[string][]string
}

func newWalker(p *plantation) *walker {
	w := &walker{plantation: p, http: p.browser(), statuses: map[probe][]int{}, seen: map[string][]string{}}
	for _, id := range p.jobs {
		attempt := must(p.owner.Job(p.ctx, &api.GetJobRequest{Id: id})).Failure
		if attempt == nil {
			attempt = p.firstAttempt(id)
		}
		application := hadoopio.ApplicationFor(must(ids.ParseJob(id)))
		w.targets = append(w.targets, strings.NewReplacer("$JOB", id, "$APP", application.String(), "$ATTEMPT", attempt.Id, "$NODE", p.Nodes[0].YARNAddress, "$POSITION", p.resultPosition, "$RESULT", resultName))
	}
	return w
}

func (w *walker) judge(v visitor, question string, answer []byte) {
	w.t.Helper()
	for _, text := range found(answer, append(allSecrets, public)...) {
		if w.seen[v.name] = append(w.seen[v.name], text); text != public && !slices.Contains(v.may, text) {
			w.t.Errorf("%s got %s from %s", v.name, text, question)
		}
	}
}

func (w *walker) try(v visitor, probes ...probe) {
	for _, p := range probes {
		line, _, _ := strings.Cut(string(p), " -> ")
		var lines []string
		for _, target := range w.targets {
			lines = append(lines, target.Replace(line))
		}
		for _, line := range slices.Compact(lines) {
			w.turn++
			server := w.Servers[w.turn%len(w.Servers)]
			if strings.Contains(line, "/TransferLeadership") { // Only the leader takes it.
				server = must(w.Leader(w.ctx))
			}
			status, answer := w.send(w.http, server.Address, v.token, line)
			w.statuses[p] = append(w.statuses[p], status)
			w.judge(v, line, answer)
		}
	}
}

// tryHadoop makes the calls that read or those that change, with the visitor's Hadoop token.
func (w *walker) tryHadoop(v visitor, changing bool) {
	token := must(w.as(v.token).HadoopToken(w.ctx))
	caller := must(ipc.Dial(w.ctx, w.follower().YARNAddress, ipc.Identity{Token: hadoopio.NewToken(hadoopio.KindDelegation, "", token.Identifier, token.Password)}))
	defer caller.Close()
	for _, id := range w.jobs {
		for method, request := range hadoopProbes(hadoopio.ContainerFor(ids.Attempt{Job: must(ids.ParseJob(id)), Stage: 'm'})) {
			if strings.HasPrefix(method, "get") != changing {
				response := &emptypb.Empty{} // It keeps the fields that it does not know.
				err := caller.Call(w.ctx, ipc.ClientProtocol, method, request, response)
				w.judge(v, method+" of "+id, fmt.Append(must(proto.Marshal(response)), err))
			}
		}
	}
}

// checkProbes fails a probe that never got far enough to give anything away.
func (w *walker) checkProbes() {
	for p, statuses := range w.statuses {
		_, want, _ := strings.Cut(string(p), " -> ")
		if !slices.ContainsFunc(statuses, func(status int) bool {
			return strconv.Itoa(status) == want || want == "" && status < http.StatusBadRequest
		}) {
			w.t.Errorf("%s got only %v", p, statuses)
		}
	}
}

func (w *walker) expectSeen(v visitor, texts ...string) {
	w.t.Helper()
	for _, text := range texts {
		if !slices.Contains(w.seen[v.name], text) {
			w.t.Errorf("%s never saw %s", v.name, text)
		}
	}
}

// states is what a stranger must not be able to change.
func (w *walker) states() (all []string) {
	for _, id := range w.jobs {
		job := must(w.owner.Job(w.ctx, &api.GetJobRequest{Id: id}))
		all = append(all, fmt.Sprint(job.State, job.Ending, job.Held, job.Priority, job.FinishTime))
	}
	s := must(w.owner.Schedule(w.ctx, &api.GetScheduleRequest{Name: public}))
	return append(all, fmt.Sprint(s.Pause, s.UpdateTime, s.LastScheduledBy))
}

func TestNoAnswerFileOrLogGivesAwayASecret(t *testing.T) {
	t.Parallel()
	w := newWalker(plant(t))
	strangers := []visitor{
		{name: "a second user", token: w.token("analyst", api.Token_USER)},
		{name: "a viewer", token: w.token("board", api.Token_VIEWER)},
	}
	ownViewer := visitor{"the owner's viewer token", w.token("etl", api.Token_VIEWER), dataSecrets}
	controllers := []visitor{
		{"the queue's administrator", w.token("operator", api.Token_USER, "oncall"), dataSecrets},
		{"an admin", w.ClientConfig().Token, dataSecrets},
	}
	owner := visitor{"the owner", w.ownerToken, dataSecrets}

	for _, v := range slices.Concat(strangers, controllers, []visitor{ownViewer, owner}) {
		w.try(v, reads...)
		if v.name != owner.name {
			w.try(v, asks...)
		}
		w.tryHadoop(v, false)
		_, health := w.send(w.http, w.Nodes[0].Address, v.token, nodeHealth)
		w.judge(v, "a node's health", health)
		w.expectSeen(v, append(v.may, public)...)
	}
	asking := visitor{"the owner who asks", owner.token, slices.Concat(dataSecrets, []string{inEnv, inCmdenv, inSetting, inMapEnv, inWebhook, inStep, inSlot})}
	w.try(asking, asks...)
	w.expectSeen(asking, asking.may[len(dataSecrets):]...)
	w.searchFiles()

	before := w.states()
	for _, v := range append(strangers, ownViewer) {
		w.try(v, changes...)
		w.tryHadoop(v, true)
	}
	if after := w.states(); !slices.Equal(before, after) {
		t.Errorf("those without the right changed the jobs from %q to %q", before, after)
	}
	for _, change := range changes {
		for _, v := range append(controllers, owner) {
			w.try(v, change)
		}
	}
	for _, v := range append(controllers, owner) {
		w.tryHadoop(v, true)
	}
	w.checkProbes()
	w.searchFiles()
}

// searchFiles looks through all that the cluster has written, and has sent to webhooks.
func (p *plantation) searchFiles() {
	p.t.Helper()
	backup := filepath.Join(p.t.TempDir(), "backup.tar")
	must(p.cli(p.ClientConfig().Token, "cluster", "backup", backup))
	p.search(backup, nil, public)
	for _, server := range p.Servers {
		p.check(p.as(p.ClientConfig().Token, server).TakeSnapshot(p.ctx))
		p.search(server.Dir, nil, public)
		p.search(filepath.Join(server.Dir, "raft", "snapshots"), nil, public)
	}
	for _, member := range p.Members() {
		p.search(member.LogPath, nil, member.Name)
	}
	// A node needs its tasks' secrets, and the archive is for their logs.
	p.search(p.Nodes[0].Dir, allSecrets, inStdout)
	p.search(p.archive, dataSecrets, inStdout)
	for url, body := range p.webhooks.Range {
		if leaked := found(body.([]byte), allSecrets...); len(leaked) > 0 || len(found(body.([]byte), public)) == 0 {
			p.t.Errorf("the webhook %s got %s", url, body)
		}
	}
}

// search fails if a file under root has a secret, unless that is among the kept ones and no other account can read the file.
// Some file must have the control.
func (p *plantation) search(root string, kept []string, control string) {
	p.t.Helper()
	controlled := false
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error { // Files come and go.
		if err != nil || !entry.Type().IsRegular() {
			return nil
		}
		data, _ := os.ReadFile(path)
		controlled = controlled || strings.Contains(string(data), control)
		for _, secret := range found(data, allSecrets...) {
			if !slices.Contains(kept, secret) {
				p.t.Errorf("%s has %s", path, secret)
			} else if othersCanRead(root, path) {
				p.t.Errorf("%s has %s, and other accounts can read it", path, secret)
			}
		}
		return nil
	})
	if !controlled {
		p.t.Errorf("nothing under %s has %q, so the search proves nothing", root, control)
	}
}

// othersCanRead takes it that anyone can reach the root.
func othersCanRead(root, path string) bool {
	for needed := fs.FileMode(0o044); path != root; path, needed = filepath.Dir(path), 0o011 {
		if info, err := os.Stat(path); err != nil || info.Mode()&needed == 0 {
			return false
		}
	}
	return true
}
