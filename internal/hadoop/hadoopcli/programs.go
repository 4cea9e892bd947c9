package hadoopcli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"example.com/jobtracker/internal/storage"
)

// programs are the commands of a Hadoop installation that scripts call.
var programs = []string{"hadoop", "hdfs", "mapred", "yarn"}

// ArgsFor gives the jobtracker command that a link with this name stands for, or nil.
func ArgsFor(linkName string) []string {
	switch {
	case linkName == "hadoop":
		return []string{"hadoop"}
	case slices.Contains(programs, linkName):
		return []string{"hadoop", linkName}
	}
	return nil
}

// passedOnVariable keeps two installations of jobtracker from passing a command to each other for ever.
const passedOnVariable = "JOBTRACKER_PASSED_ON"

// passOn becomes the next program of this name on PATH, so that a link to jobtracker hides nothing that
// worked without it. It returns nil if there is none. onlyHadoops passes over JavaScript's yarn.
func (c *invocation) passOn(onlyHadoops bool) error {
	self, err := os.Executable()
	if err != nil || os.Getenv(passedOnVariable) == c.program {
		return err
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		other, err := exec.LookPath(filepath.Join(dir, c.program))
		if err != nil || !filepath.IsAbs(dir) || isSameFile(other, self) || isInstallation(filepath.Dir(dir)) {
			continue
		}
		if _, err := exec.LookPath(filepath.Join(dir, "hadoop")); err != nil && onlyHadoops {
			continue
		}
		env := append(os.Environ(), passedOnVariable+"="+c.program)
		if isInstallation(os.Getenv("HADOOP_HOME")) { // Hadoop's scripts would look for their jars there
			env = slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "HADOOP_HOME=") })
		}
		return fmt.Errorf("cannot run %s: %w", other, syscall.Exec(other, append([]string{other}, c.typed...), env))
	}
	return nil
}

func isSameFile(a, b string) bool {
	first, err := os.Stat(a)
	second, otherErr := os.Stat(b)
	return err == nil && otherErr == nil && os.SameFile(first, second)
}

// ownCommand gives the jobtracker command that does the same as one of Hadoop's for jobs, or nil.
// Those whose output scripts parse have none, since ours differs.
func ownCommand(args []string) []string {
	if len(args) < 3 {
		return nil
	}
	var ids []string
	for _, id := range args[2:] {
		if !strings.HasPrefix(id, "job_") && !strings.HasPrefix(id, "application_") {
			return nil
		}
		ids = append(ids, strings.Replace(id, "application_", "job_", 1))
	}
	switch args[0] + " " + args[1] {
	case "job -kill", "application -kill", "app -kill":
		return append([]string{"job", "kill"}, ids...)
	}
	return nil
}

// other handles a command that is Hadoop's alone.
func (c *invocation) other(ctx context.Context, args []string) int {
	aboutJobs := slices.Contains([]string{"job", "application", "app", "logs"}, args[0])
	if err := c.passOn(aboutJobs); err != nil {
		return complain(c.stderr, exitFailed, "%s: %v", c.program, err)
	}
	if own := ownCommand(args); own != nil {
		return c.Jobtracker(ctx, own)
	}
	switch {
	case args[0] == "jar":
		return complain(c.stderr, exitUsage, "%s jar: jobtracker runs no Java, so it cannot run %s: only a jar with \"streaming\" in its name is accepted", c.program, args[1])
	case aboutJobs:
		return complain(c.stderr, exitFailed, "%s %s: only -kill works without Hadoop's own %[1]s on PATH; use jobtracker job list, job show or job logs", c.program, args[0])
	}
	complain(c.stderr, exitFailed, "%s: jobtracker has no command %q", c.program, args[0])
	fmt.Fprint(c.stderr, usage)
	return exitFailed
}

// getconf prints one setting, as `hdfs getconf -confKey` does.
func (c *invocation) getconf(name string) int {
	var client storage.Client
	conf, err := client.HadoopConfig()
	value := conf.Get(name)
	if err == nil && isDefaultFS(name) {
		value, err = client.DefaultFS()
		value = cmp.Or(value, "file:///")
	}
	if value == "" && err == nil {
		err = c.passOn(false) // Hadoop knows its own defaults
	}
	switch {
	case err != nil:
		return complain(c.stderr, exitFailed, "hdfs getconf: %v", err)
	case value == "":
		return complain(c.stderr, exitUsage, "Configuration %s is missing.", name)
	}
	return c.print(value + "\n")
}
