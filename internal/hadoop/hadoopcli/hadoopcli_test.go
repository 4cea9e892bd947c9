package hadoopcli

import (
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/rogpeppe/go-internal/testscript"

	"example.com/jobtracker/internal/storage/storagetest"
)

func TestMain(m *testing.M) {
	show := func(what string) func(context.Context, []string) int {
		return func(_ context.Context, args []string) int {
			fmt.Printf("%s %q\n", what, args)
			return 0
		}
	}
	stream := func(ctx context.Context, defaultFS string, args []string) int {
		if defaultFS == "" {
			return show("job")(ctx, args)
		}
		return show("job on "+defaultFS)(ctx, args)
	}
	commands := map[string]func(){}
	for _, program := range programs {
		commands[program] = func() {
			status := Run(context.Background(), append(ArgsFor(program)[1:], os.Args[1:]...), os.Stdin, os.Stdout, os.Stderr, Host{stream, show("jobtracker")})
			if status != 0 {
				fmt.Fprintln(os.Stderr, "status", status) // for scripts to match
			}
			os.Exit(status)
		}
	}
	testscript.Main(m, commands)
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", Setup: func(env *testscript.Env) error {
		env.Setenv("HADOOP_USER_NAME", "etl")
		env.Setenv("AWS_EC2_METADATA_DISABLED", "true")
		env.Setenv(passedOnVariable, "hadoop") // so that a Hadoop that this machine has is never run
		s3 := httptest.NewServer(gofakes3.New(s3mem.New()).Server())
		env.Defer(s3.Close)
		backend, err := storagetest.S3Backend(t, s3.Listener.Addr().String())
		for name, value := range backend.Env {
			env.Setenv(name, value)
		}
		return err
	}})
}
