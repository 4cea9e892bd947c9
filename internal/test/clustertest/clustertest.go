// Package clustertest gives tests a real cluster, and the binary that it is made of.
package clustertest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/server/devcluster"
)

// coverDir is where `make cover` has every process write its counts, or empty.
var coverDir = os.Getenv("CLUSTERTEST_COVERDIR")

// Build returns the path of the jobtracker program, which it links once into the checkout's ignored .cache folder.
// The packages of one test run share the file, since go build leaves a binary that is up to date alone.
var Build = sync.OnceValues(func() (string, error) {
	_, source, _, _ := runtime.Caller(0)
	root := filepath.Join(filepath.Dir(source), "..", "..", "..")
	dir := filepath.Join(root, ".cache", fmt.Sprintf("test-%d", os.Getuid()))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	binary := filepath.Join(dir, "jobtracker")
	race := racing()
	if race {
		// A race in a member then ends it, which fails the test.
		binary += "-race"
		if err := os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0"); err != nil {
			return "", err
		}
	}
	flags := []string{fmt.Sprint("-race=", race), "-ldflags=-w"}
	if coverDir != "" {
		binary = filepath.Join(dir, "cover", "jobtracker") // scripts find it by name
		flags = []string{"-cover", "-coverpkg=./...", "-tags=cover", "-ldflags=-w -X main.coverDir=" + coverDir}
	}
	command := exec.Command("go", slices.Concat([]string{"build", "-buildvcs=false", "-o", binary}, flags, []string{"./cmd/jobtracker"})...)
	command.Dir = root
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build jobtracker: %w\n%s", err, output)
	}
	return binary, nil
})

func racing() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Binary is Build for a test.
func Binary(t testing.TB) string {
	t.Helper()
	binary, err := Build()
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

// Start starts a cluster that ends with the test. Binary and Dir may be left empty. A member that ends
// by itself fails the test, and a failed test shows the end of each log.
// Each of prepare may change the members before they start.
func Start(t testing.TB, config devcluster.Config, prepare ...func(*devcluster.Cluster)) *devcluster.Cluster {
	t.Helper()
	if config.Binary == "" {
		config.Binary = Binary(t)
	}
	if config.Dir == "" {
		config.Dir = t.TempDir()
	}
	cluster, err := devcluster.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, member := range cluster.Members() {
			if err := member.Crash(); err != nil {
				t.Error(err)
			}
		}
		if coverDir != "" {
			stopGently(cluster)
		}
		if err := cluster.Close(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			for _, member := range cluster.Members() {
				t.Logf("the log of %s ends:\n%s", member.Name, member.LogTail(25))
			}
		}
	})
	for _, change := range prepare {
		change(cluster)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := cluster.Start(ctx); err != nil {
		t.Fatal(err)
	}
	return cluster
}

// stopGently lets the members write their counts of coverage, which a killed process does not.
func stopGently(cluster *devcluster.Cluster) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	var stopping sync.WaitGroup
	for _, member := range cluster.Members() {
		stopping.Go(func() { _ = member.Stop(ctx) }) // a test may have stopped it already
	}
	stopping.Wait()
}

// Client returns a client of the cluster that is closed with the test.
func Client(t testing.TB, cluster *devcluster.Cluster) *client.Client {
	t.Helper()
	config := cluster.ClientConfig()
	config.RetryFor = time.Minute
	c, err := client.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}
