package container

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"example.com/jobtracker/internal/executor/launch"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

// variables gives all that the node sets.
func (o Params) variables(work, logDir string) map[string]string {
	all := map[string]string{"USER": o.User, "LOGNAME": o.User, "PWD": work, "JVM_PID": strconv.Itoa(os.Getpid()),
		"LOG_DIRS": logDir, "LOCAL_DIRS": LocalDir(o.ApplicationDir), "HADOOP_TOKEN_FILE_LOCATION": filepath.Join(work, tokenFile)}
	maps.Copy(all, o.Variables)
	return all
}

func setEnvironment(fixed map[string]string, spec *yarnpb.ContainerLaunchContext) error {
	if slices.ContainsFunc(spec.Environment, func(entry *yarnpb.StringStringMap) bool { return entry.GetKey() == launch.OpenMPThreads }) {
		for _, name := range launch.AfterOpenMP {
			os.Unsetenv(name)
		}
	}
	for name, value := range fixed {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	// Every framework runs $JAVA_HOME/bin/java, and few service managers set the variable.
	if java, err := exec.LookPath("java"); err == nil && os.Getenv("JAVA_HOME") == "" {
		if java, err = filepath.EvalSymlinks(java); err == nil {
			return os.Setenv("JAVA_HOME", filepath.Dir(filepath.Dir(java)))
		}
	}
	return nil
}

// tokensOf gives a valid file even for no tokens, since Java refuses an empty one.
func tokensOf(spec *yarnpb.ContainerLaunchContext) []byte {
	if len(spec.Tokens) == 0 {
		return hadoopio.FormatCredentials(nil)
	}
	return spec.Tokens
}
