package streaming_test

import (
	"context"
	"os"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"example.com/jobtracker/internal/cli/localrun"
	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/hadoop/streaming"
	"example.com/jobtracker/internal/hadoop/streaming/casetest"
)

// TestMain keeps this machine's site files and AWS account out of the jobs.
func TestMain(m *testing.M) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") || strings.HasPrefix(name, "HADOOP_") {
			os.Unsetenv(name)
		}
	}
	os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	os.Setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
	goleak.VerifyTestMain(m)
}

// runLocally is `jobtracker streaming` with no servers.
func runLocally(ctx context.Context, dir string, args []string) (status int, stderr string) {
	command, err := streaming.Parse(args, dir)
	if err == nil {
		err = streaming.Preflight(ctx, command.Job)
	}
	if err != nil {
		return streaming.ExitStatus(err), err.Error()
	}
	var log strings.Builder
	reporter := mapreduce.NewReporter(&log)
	for _, warning := range command.Warnings {
		reporter.Warn(warning)
	}
	counters, err := localrun.Streaming(ctx, command.Job, reporter.Event)
	if err != nil {
		reporter.Failed("FAILED", err.Error(), counters)
	} else {
		reporter.Succeeded(counters, command.Config.Output.Dir.String())
	}
	return streaming.ExitStatus(err), log.String()
}

func TestConformanceCases(t *testing.T) { casetest.Run(t, runLocally) }
