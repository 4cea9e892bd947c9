package hadoopcli

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"hadoop": func() {
		showJob := func(_ context.Context, args []string) int {
			fmt.Printf("job %q\n", args)
			return 0
		}
		status := Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr, showJob)
		if status != 0 {
			fmt.Fprintln(os.Stderr, "status", status) // for scripts to match
		}
		os.Exit(status)
	}})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", Setup: func(env *testscript.Env) error {
		env.Setenv("HADOOP_USER_NAME", "etl")
		env.Setenv("AWS_EC2_METADATA_DISABLED", "true")
		return nil
	}})
}
