// Package container turns a YARN launch context into a running program, in the attempt's own process and account.
//
// The node manager writes its Params, and has its supervisor start this binary with Arg. That process fetches the
// resources and then becomes the container's command, so limits, signals and the exit status are the command's own.
package container

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

// Arg is the first argument of a container's process. Its main must then call Main.
const Arg = "__yarn-container"

const (
	paramsFile  = "order.json"
	failureFile = "failure"
	tokenFile   = "container_tokens"
	scriptFile  = "launch_container.sh"
	bash        = "/bin/bash"

	// ExitNotStarted is the exit status of a process that never became its command. The command may use it too.
	ExitNotStarted  = 126
	maxFailureBytes = 64 << 10
)

// Params is what a container's process needs. It starts in its working folder.
type Params struct {
	// Context is an encoded ContainerLaunchContext.
	Context []byte
	User    string
	// Variables are the node's, which the context cannot replace.
	Variables map[string]string
	// ApplicationDir lasts as long as the application, and CacheDir is shared by the user's applications.
	ApplicationDir, CacheDir string
}

// LocalDir is an application's LOCAL_DIRS, where its containers leave data for each other.
func LocalDir(applicationDir string) string { return filepath.Join(applicationDir, "local") }

// WriteParams leaves them in dir, which is the one argument that the process takes after Arg.
func WriteParams(dir string, params Params) error {
	data, _ := json.Marshal(params) // it holds only text and bytes
	return os.WriteFile(filepath.Join(dir, paramsFile), data, 0o600)
}

// ReadFailure returns why the command was not started, or "" if it was. The command could have written this too, so it proves nothing of the node.
func ReadFailure(dir string) string {
	var text []byte
	_ = executor.As(executor.OwnerOf(dir), func() error { // a file that cannot be read tells of no failure
		file, _, err := executor.OpenPlain(filepath.Join(dir, failureFile))
		if err != nil {
			return err
		}
		defer file.Close()
		text, err = io.ReadAll(io.LimitReader(file, maxFailureBytes))
		return err
	})
	return string(text)
}

// CheckNode says what this machine lacks for running containers.
func CheckNode() error {
	if err := executor.MayExecute(bash); err != nil {
		return fmt.Errorf("YARN containers need %s: %w; install bash", bash, err)
	}
	return nil
}

// Main takes the arguments after Arg. It returns, with an exit status, only if the command could not be started.
func Main(args []string) int {
	if len(args) != 1 {
		fmt.Fprintln(os.Stderr, "a YARN container is started by a node manager, not by hand")
		return 2
	}
	err := start(args[0])
	fmt.Fprintln(os.Stderr, "jobtracker:", err)
	_ = os.WriteFile(filepath.Join(args[0], failureFile), []byte(err.Error()), 0o600) // the log has it too
	return ExitNotStarted
}

func start(dir string) error {
	params, spec, err := readParams(dir)
	if err != nil {
		return err
	}
	work, err := os.Getwd()
	if err != nil {
		return err
	}
	logDir := filepath.Join(dir, "logs")
	fixed := params.variables(work, logDir)
	script, err := scriptFor(spec, fixed, logDir)
	if err != nil {
		return err
	}
	err = errors.Join(os.Mkdir("tmp", 0o700), os.MkdirAll(LocalDir(params.ApplicationDir), 0o700),
		os.WriteFile(tokenFile, tokensOf(spec), 0o600), os.WriteFile(scriptFile, []byte(script), 0o700), linkLogs(logDir, spec.Command))
	if err != nil {
		return err
	}
	if err := localize(context.Background(), params, spec, work); err != nil {
		return err
	}
	if err := setEnvironment(fixed, spec); err != nil {
		return err
	}
	return fmt.Errorf("cannot start %s: %w", bash, syscall.Exec(bash, []string{bash, scriptFile}, os.Environ()))
}

func readParams(dir string) (params Params, spec *yarnpb.ContainerLaunchContext, err error) {
	data, err := os.ReadFile(filepath.Join(dir, paramsFile))
	if err != nil {
		return params, nil, err
	}
	if err := json.Unmarshal(data, &params); err != nil {
		return params, nil, err
	}
	spec = &yarnpb.ContainerLaunchContext{}
	return params, spec, proto.Unmarshal(params.Context, spec)
}
