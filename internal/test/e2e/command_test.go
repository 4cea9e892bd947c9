package e2e

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"strings"

	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// command runs the command line against the cluster, and checks its exit status and what it prints on either stream.
func (r *rig) command(status int, pattern string, args ...string) (stdout string) {
	r.Helper()
	var out, errors strings.Builder
	command := exec.CommandContext(r.ctx, cmp.Or(r.program, clustertest.Binary(r)), args...)
	command.Dir, command.Env, command.Stdout, command.Stderr = r.dir, append(os.Environ(), r.Environ()...), &out, &errors
	if r.token != "" {
		command.Env = append(command.Env, "JOBTRACKER_TOKEN="+r.token)
	}
	_ = command.Run() // the status is checked next
	if got := command.ProcessState.ExitCode(); got != status || !regexp.MustCompile(pattern).MatchString(out.String()+errors.String()) {
		r.Fatalf("%q exited with %d, want %d and /%s/:\n%s%s", args, got, status, pattern, &out, &errors)
	}
	return out.String()
}

func (r *rig) commandJSON(status int, result any, args ...string) {
	r.Helper()
	r.check(json.Unmarshal([]byte(r.command(status, "", append(args, "--json")...)), result))
}

// refuses starts a member that must stop by itself, saying this.
func (r *rig) refuses(member *devcluster.Member, words string) {
	r.Helper()
	r.check(member.Start())
	r.until(member.Name+" stops", func() bool { return !member.Running() })
	if log := member.LogTail(3); !strings.Contains(log, words) {
		r.Fatalf("%s stopped without saying %q:\n%s", member.Name, words, log)
	}
	member.Kill() // so that its end does not count as a crash
}

func (r *rig) wipe(members ...*devcluster.Member) {
	for _, member := range members {
		member.Kill()
		r.check(os.RemoveAll(member.Dir))
	}
}
