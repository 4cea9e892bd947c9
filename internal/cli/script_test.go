package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/text/encoding/unicode"

	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// TestScripts runs the real binary. Scripts have these commands beside testscript's own:
//
//	cluster SERVERS NODES   start a cluster, and point JOBTRACKER_SERVERS at it; "secure" may follow
//	crash MEMBER...         kill members
//	exits STATUS COMMAND... run a command that must exit with this status
//	await REGEXP COMMAND... repeat a command until its stdout matches
//	mask                    print the last stdout again, with what varies masked
//	saveas FORM FROM TO     write a file again as "windows", "utf-16" or "cr"
func TestScripts(t *testing.T) {
	binary := clustertest.Binary(t)
	examples, err := filepath.Abs("../../examples")
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir:           "testdata",
		UpdateScripts: *update,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", filepath.Dir(binary)+string(os.PathListSeparator)+env.Getenv("PATH"))
			env.Setenv("EXAMPLES", examples)
			env.Setenv("XDG_STATE_HOME", filepath.Join(env.WorkDir, ".state"))
			env.Setenv("JOBTRACKER_USER", "analyst")
			env.Setenv("JOBTRACKER_GROUPS", "research")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"cluster": func(ts *testscript.TestScript, _ bool, args []string) { startCluster(ts, binary, args) },
			"crash":   crash,
			"exits":   exits,
			"await":   await,
			"mask":    mask,
			"saveas":  saveAs,
		},
	})
}

var clusters sync.Map

func integer(ts *testscript.TestScript, text string) int {
	n, err := strconv.Atoi(text)
	ts.Check(err)
	return n
}

func startCluster(ts *testscript.TestScript, binary string, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cluster, err := devcluster.Start(ctx, devcluster.Config{
		Binary: binary, Dir: ts.MkAbs(".cluster"), Servers: integer(ts, args[0]), Nodes: integer(ts, args[1]),
		NodeFlags: []string{"--cpus", "2", "--memory", "4G"}, Secure: slices.Contains(args, "secure"),
	})
	ts.Check(err)
	ts.Defer(func() { ts.Check(cluster.Close()) })
	clusters.Store(ts, cluster)
	for _, variable := range cluster.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		ts.Setenv(name, value)
	}
}

func saveAs(ts *testscript.TestScript, _ bool, args []string) {
	text := ts.ReadFile(args[1])
	windows := "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().String(windows)
	ts.Check(err)
	forms := map[string]string{"windows": windows, "utf-16": utf16, "cr": strings.ReplaceAll(text, "\n", "\r")}
	ts.Check(os.WriteFile(ts.MkAbs(args[2]), []byte(forms[args[0]]), 0o600))
}

func crash(ts *testscript.TestScript, _ bool, names []string) {
	cluster, _ := clusters.Load(ts)
	for _, name := range names {
		cluster.(*devcluster.Cluster).Member(name).Kill()
	}
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	var exit *exec.ExitError
	if err := ts.Exec(args[1], args[2:]...); errors.As(err, &exit) {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if status != integer(ts, args[0]) {
		ts.Fatalf("the exit status is %d, want %s", status, args[0])
	}
}

func await(ts *testscript.TestScript, _ bool, args []string) {
	want := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		if _ = ts.Exec(args[1], args[2:]...); want.MatchString(ts.ReadFile("stdout")) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("stdout never matched %s", args[0])
		}
	}
}

var masks = []struct {
	varies *regexp.Regexp
	with   string
}{
	{regexp.MustCompile(`_\d{12}_`), "_STAMP_"},
	{regexp.MustCompile(`127\.0\.0\.1:\d+`), "ADDRESS"},
	{regexp.MustCompile(`\d{4}-\d\d-\d\d[ T][\d:.]+( [A-Z]+|Z)?`), "DATE"},
	{regexp.MustCompile(`\b(\d+m)?[\d.]+m?s\b`), "TIME"},
	{regexp.MustCompile(`cgroup[12]|watch`), "KIND"},
	{regexp.MustCompile(`\d+\.\d/\d+  +[\d.]+ \w+  +[\d.]+ \w+`), "HOST"},
	// Masking changes widths. Package term tests alignment.
	{regexp.MustCompile(`(\S)  +`), "$1  "},
}

func mask(ts *testscript.TestScript, _ bool, _ []string) {
	text := ts.ReadFile("stdout")
	for _, mask := range masks {
		text = mask.varies.ReplaceAllString(text, mask.with)
	}
	fmt.Fprint(ts.Stdout(), text)
}
