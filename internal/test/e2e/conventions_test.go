package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "example.com/jobtracker/"

// layers lists the main packages from the top down. None may depend on one in a layer above its own.
var layers = [][]string{
	{"cmd/jobtracker"},
	{"internal/cli", "chaos"},
	{"internal/server", "internal/node/nodemanager"},
	{"rpc", "internal/hadoop/mapreduce", "internal/control/leader"},
	{"internal/server/web", "internal/hadoop/yarn/rest", "internal/hadoop/yarn/rm"},
	{"raftnode", "membership", "internal/control/scheduler", "internal/executor", "client", "internal/storage"},
	{"fsm"},
	{"api"},
}

func dependencies(t *testing.T) map[string][]string {
	command := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...")
	output, err := command.Output()
	if err != nil {
		t.Fatal(err)
	}
	all := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(output), module, "")) {
		words := strings.Fields(line)
		all[words[0]] = words[1:]
	}
	return all
}

func TestImportsPointDown(t *testing.T) {
	all := dependencies(t)
	for depth, layer := range layers {
		for _, name := range layer {
			if len(all[name]) == 0 {
				t.Errorf("there is no package %s", name)
			}
			for _, above := range slices.Concat(layers[:depth]...) {
				if slices.Contains(all[name], above) {
					t.Errorf("%s depends on %s", name, above)
				}
			}
		}
	}
	for _, dependency := range slices.Concat(all["fsm"], all["internal/control/scheduler"], all["internal/control/leader"]) {
		if strings.HasPrefix(dependency, "internal/hadoop/yarn") {
			t.Errorf("the core depends on %s", dependency)
		}
	}
	for _, dependency := range all["client"] {
		if strings.Contains(dependency, "hashicorp") || dependency == "fsm" {
			t.Errorf("the SDK depends on %s", dependency)
		}
	}
}

func TestTheCoreReadsNoClockAndStartsNoGoroutine(t *testing.T) {
	impure := regexp.MustCompile(`(?m)time\.(Now|Since|Until|After|Sleep|NewT)|"(math/rand|crypto/rand|os|net)[/"]|^\s*go `)
	for _, dir := range []string{"../../../fsm", "../../control/scheduler"} {
		files, _ := filepath.Glob(dir + "/*.go")
		if len(files) == 0 {
			t.Fatalf("%s has no source", dir)
		}
		for _, file := range files {
			source, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			if found := impure.Find(source); found != nil && !strings.HasSuffix(file, "_test.go") {
				t.Errorf("%s has %s", file, found)
			}
		}
	}
}
