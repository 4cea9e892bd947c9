package rpc_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// TestScripts calls real servers in JSON. Scripts have these commands beside testscript's own:
//
//	cluster SERVERS NODES       start a cluster; "secure" or "unstarted" may follow
//	roles                       wait for a leader, and name it in $LEADER and another server in $FOLLOWER
//	member start|crash|pause|resume NAME
//	call SERVICE/METHOD BODY    print the reply, or "REASON: message" for an error, which needs a "!"
//	call VERB PATH [BODY]       the same for a plain route
//	await REGEXP COMMAND...     repeat "call" or "exec" until its stdout matches
//	capture VARIABLE REGEXP     set a variable to the first group of a match in stdout
//	repeat VARIABLE COUNT TEXT  set a variable to a long text
//
// A call goes to the server named in $SERVER, with $JOBTRACKER_TOKEN, $JOBTRACKER_USER and $REQUEST_ID.
func TestScripts(t *testing.T) {
	binary := clustertest.Binary(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", filepath.Dir(binary)+string(os.PathListSeparator)+env.Getenv("PATH"))
			env.Setenv("JOBTRACKER_USER", "analyst")
			env.Setenv("SERVER", "s1")
			env.Values[worldKey{}] = &world{binary: binary}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"cluster": startCluster, "roles": roles, "member": member, "call": call, "await": await, "capture": capture, "repeat": repeat,
		},
	})
}

type worldKey struct{}

type world struct {
	*devcluster.Cluster
	binary, scheme string
	http           *http.Client
}

func worldOf(ts *testscript.TestScript) *world { return ts.Value(worldKey{}).(*world) }

func deadline(ts *testscript.TestScript) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	ts.Defer(cancel)
	return ctx
}

func integer(ts *testscript.TestScript, text string) int {
	n, err := strconv.Atoi(text)
	ts.Check(err)
	return n
}

func startCluster(ts *testscript.TestScript, _ bool, args []string) {
	w, secure := worldOf(ts), slices.Contains(args, "secure")
	var err error
	w.Cluster, err = devcluster.New(devcluster.Config{
		Binary: w.binary, Dir: ts.MkAbs(".cluster"), Servers: integer(ts, args[0]), Nodes: integer(ts, args[1]),
		NodeFlags: []string{"--cpus", "2", "--memory", "4G"}, Secure: secure,
	})
	ts.Check(err)
	ts.Defer(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		for _, server := range w.Servers {
			ts.Check(server.Crash())
			_ = server.Stop(ctx) // A server that is killed would write no counts of coverage.
		}
		ts.Check(w.Close())
	})
	if !slices.Contains(args, "unstarted") {
		ts.Check(w.Start(deadline(ts)))
	}
	for _, variable := range w.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		ts.Setenv(name, value)
	}
	roots := x509.NewCertPool()
	w.scheme = "http://"
	if secure {
		w.scheme = "https://"
		roots.AppendCertsFromPEM([]byte(ts.ReadFile(w.ClientConfig().CAFile)))
	}
	w.http = &http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
}

func roles(ts *testscript.TestScript, _ bool, _ []string) {
	w := worldOf(ts)
	leader, err := w.Leader(deadline(ts))
	ts.Check(err)
	ts.Setenv("LEADER", leader.Name)
	ts.Setenv("FOLLOWER", w.Servers[slices.IndexFunc(w.Servers, func(m *devcluster.Member) bool { return m != leader && m.Running() })].Name)
}

func member(ts *testscript.TestScript, _ bool, args []string) {
	m := worldOf(ts).Member(args[1])
	switch args[0] {
	case "start":
		ts.Check(m.Start())
	case "crash":
		m.Kill()
	case "pause":
		ts.Check(m.Pause())
	case "resume":
		ts.Check(m.Resume())
	default:
		ts.Fatalf("a member cannot %s", args[0])
	}
}

// send returns what a script sees of an answer, and whether that is an error.
func send(ts *testscript.TestScript, args []string) (answer string, failed bool) {
	if service := args[0]; strings.Contains(service, "/") {
		if !strings.Contains(service, ".") {
			service = "jobtracker.v1." + service
		}
		args = []string{http.MethodPost, "/" + service, args[1]}
	}
	w := worldOf(ts)
	request, err := http.NewRequest(args[0], w.scheme+w.Member(ts.Getenv("SERVER")).Address+args[1], strings.NewReader(strings.Join(args[2:], "")))
	ts.Check(err)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set(api.HeaderUser, ts.Getenv("JOBTRACKER_USER"))
	request.Header.Set(api.HeaderRequestID, ts.Getenv("REQUEST_ID"))
	auth.SetBearer(request.Header, ts.Getenv("JOBTRACKER_TOKEN"))
	response, err := w.http.Do(request)
	if err != nil {
		return err.Error(), true
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	ts.Check(err)

	var refusal struct {
		Message string
		Details []struct{ Debug struct{ Reason string } }
	}
	var compact bytes.Buffer
	failed = response.StatusCode/100 != 2
	switch {
	case failed && json.Unmarshal(body, &refusal) == nil && len(refusal.Details) == 1:
		return refusal.Details[0].Debug.Reason + ": " + refusal.Message, true
	case json.Compact(&compact, body) == nil:
		return compact.String(), failed
	}
	return fmt.Sprintf("%d %s", response.StatusCode, body), failed
}

func call(ts *testscript.TestScript, wantFailure bool, args []string) {
	answer, failed := send(ts, args)
	if failed != wantFailure {
		ts.Fatalf("got %.500s", answer)
	}
	fmt.Fprintln(ts.Stdout(), answer)
}

func await(ts *testscript.TestScript, _ bool, args []string) {
	want := regexp.MustCompile(args[0])
	var answer string
	ts.Check(loop.Until(deadline(ts), 20*time.Millisecond, func() error {
		if args[1] == "call" {
			answer, _ = send(ts, args[2:])
		} else {
			_ = ts.Exec(args[2], args[3:]...) // Only its output counts.
			answer = ts.ReadFile("stdout")
		}
		if !want.MatchString(answer) {
			return fmt.Errorf("the last answer was %.500s", answer)
		}
		return nil
	}))
	fmt.Fprintln(ts.Stdout(), answer)
}

func capture(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile(args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if match == nil {
		ts.Fatalf("stdout does not match %s", args[1])
	}
	ts.Setenv(args[0], match[1])
}

func repeat(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], strings.Repeat(args[2], integer(ts, args[1])))
}
