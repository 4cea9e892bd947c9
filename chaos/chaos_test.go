package chaos

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/judge"
	"example.com/jobtracker/internal/test/clustertest"
)

// chaosCommand gives the program a temporary folder of its own, which all its processes inherit.
func chaosCommand(t *testing.T, temp string, args ...string) *exec.Cmd {
	command := exec.Command(clustertest.Binary(t), append([]string{"chaos"}, args...)...)
	command.Env = append(os.Environ(), "TMPDIR="+temp)
	return command
}

// processesIn lists the processes whose environment names a folder.
func processesIn(dir string) (found []string) {
	paths, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range paths {
		if env, _ := os.ReadFile(path); bytes.Contains(env, []byte("TMPDIR="+dir)) || bytes.Contains(env, []byte("JOBTRACKER_TASK_DIR="+dir)) {
			line, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "cmdline"))
			found = append(found, string(line))
		}
	}
	return found
}

func expectNothingLeft(t *testing.T, temp string) {
	t.Helper()
	if files, _ := os.ReadDir(temp); len(files) > 0 || len(processesIn(temp)) > 0 {
		t.Errorf("left behind: the files %v and the processes %q", files, processesIn(temp))
	}
}

func TestARunGivesAVerdictThatItsSavedHistoryGivesAgain(t *testing.T) {
	t.Parallel()
	// Both folders have a space, which must reach the tasks whole.
	temp, report := filepath.Join(t.TempDir(), "a folder"), filepath.Join(t.TempDir(), "the report")
	if err := os.Mkdir(temp, 0o700); err != nil {
		t.Fatal(err)
	}
	verdict := func(args ...string) (v Verdict, status int) {
		command := chaosCommand(t, temp, append(args, "--json")...)
		output, _ := command.Output()
		if err := json.Unmarshal(output, &v); err != nil {
			t.Fatalf("%v: %v\n%s", args, command.ProcessState, output)
		}
		return v, command.ProcessState.ExitCode()
	}
	first, status := verdict("--duration", "4s", "--seed", "1", "--nodes", "2", "--faults", "kill-leader,kill-node", "--report", report)
	if status != 0 || !first.Passed || first.FaultsApplied == 0 || first.Failover.Count == 0 || first.JobsAcknowledged == 0 || first.Violations == nil {
		t.Fatalf("exit status %d with %+v", status, first)
	}
	expectNothingLeft(t, temp)
	for _, name := range []string{pageFile, verdictFile, "logs/s3.log", "logs/n2.log"} {
		if info, err := os.Stat(filepath.Join(report, name)); err != nil || info.Size() == 0 {
			t.Errorf("the report lacks %s: %v", name, err)
		}
	}
	first.Report = ""
	if again, status := verdict("judge", report); status != 0 || !reflect.DeepEqual(first, again) {
		t.Errorf("exit status %d with\n%+v\nafter\n%+v", status, again, first)
	}

	path := filepath.Join(report, historyFile)
	h, err := history.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	h.Final.Jobs = h.Final.Jobs[len(h.Final.Jobs)-1:]
	if err := h.Save(path); err != nil {
		t.Fatal(err)
	}
	if spoilt, status := verdict("judge", path); status != 1 || spoilt.Passed || spoilt.Violations[0].Check != "durability" {
		t.Errorf("with jobs taken out of the history, exit status %d and %+v", status, spoilt.Violations)
	}
}

func TestAnInterruptedRunLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	temp := t.TempDir()
	command := chaosCommand(t, temp, "--duration", "5m", "--faults", "pause-leader")
	progress, err := command.StderrPipe()
	if err != nil || command.Start() != nil {
		t.Fatal("it did not start:", err)
	}
	// In the middle of a fault, with tasks running.
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		if strings.Contains(lines.Text(), "pause-leader") && strings.Contains(fmt.Sprint(processesIn(temp)), "chaos-task") {
			_ = command.Process.Signal(os.Interrupt)
			break
		}
	}
	if err := command.Wait(); command.ProcessState.ExitCode() != 130 {
		t.Errorf("it ended with %v", err)
	}
	expectNothingLeft(t, temp)
}

func TestABadConfigurationIsRefusedWithItsFlag(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		"--duration":        func(c *Config) { c.Duration = 24 * time.Hour },
		"--servers":         func(c *Config) { c.Servers = 4 },
		"--nodes":           func(c *Config) { c.Nodes = 0 },
		"did you mean flap": func(c *Config) { c.Faults = []string{"flapp"} },
		"write the report":  func(c *Config) { c.Report = os.DevNull },
	} {
		config := Config{Duration: time.Minute, Servers: 3, Nodes: 3}
		spoil(&config)
		if _, err := Run(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gives %v, which should say %q", config, err, want)
		}
	}
}

func TestTheDocsNameEveryFaultAndCheck(t *testing.T) {
	text, err := os.ReadFile("../docs/chaos.md")
	if err != nil {
		t.Fatal(err)
	}
	checks, _ := judge.Judge(&history.History{})
	var names []string
	for _, check := range checks {
		names = append(names, check.Name)
	}
	for _, kind := range FaultKinds() {
		names = append(names, kind.Name)
	}
	for _, name := range names {
		if !bytes.Contains(text, []byte("`"+name+"`")) {
			t.Errorf("docs/chaos.md does not name %s", name)
		}
	}
}
