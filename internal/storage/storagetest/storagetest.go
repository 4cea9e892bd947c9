// Package storagetest is the conformance suite that every back end of package storage must pass.
package storagetest

import (
	"context"
	"crypto/rand"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"example.com/jobtracker/internal/storage"
)

// Backend is a store under test.
type Backend struct {
	Root storage.Path      // each test makes a folder of its own under it
	Env  map[string]string // the clients' whole environment
	// Settings are for the clients in the test's own process.
	Settings map[string]string
	// Uploads lists the keys of the unfinished uploads under a folder. It is nil if the store has none.
	Uploads func(t testing.TB, dir storage.Path) []string
}

var suite = map[string]func(*Fixture){
	"ReadAndWrite":         testReadAndWrite,
	"ChangedFiles":         testChangedFiles,
	"LargeFile":            testLargeFile,
	"UnfinishedWrite":      testUnfinishedWrite,
	"MissingPaths":         testMissingPaths,
	"OddNames":             testOddNames,
	"LongListing":          testLongListing,
	"SideFilesOfOneName":   testSideFilesOfOneName,
	"Glob":                 testGlob,
	"FoldersAndRemoval":    testFoldersAndRemoval,
	"Rename":               testRename,
	"Commit":               testCommit,
	"CommitOfNothing":      testCommitOfNothing,
	"CommitOfLostFiles":    testCommitOfLostFiles,
	"ConcurrentCommits":    testConcurrentCommits,
	"ExistingOutput":       testExistingOutput,
	"RacingJobs":           testRacingJobs,
	"AbortThenRetry":       testAbortThenRetry,
	"PausedSetup":          testPausedSetup,
	"PausedRivalSetup":     testPausedRivalSetup,
	"PausedAttempt":        testPausedAttempt,
	"PausedCommit":         testPausedCommit,
	"PausedAbort":          testPausedAbort,
	"AbortOfHalfACommit":   testAbortOfHalfACommit,
	"RetryOverStaleFiles":  testRetryOverStaleFiles,
	"NestedOutputs":        testNestedOutputs,
	"CommitOverAnotherJob": testCommitOverAnotherJob,
}

// Run runs the whole suite.
func Run(t *testing.T, b Backend) { RunOnly(t, b, slices.Sorted(maps.Keys(suite))...) }

// RunOnly runs the tests of the suite that are named.
func RunOnly(t *testing.T, b Backend, names ...string) {
	for _, name := range names {
		t.Run(name, func(t *testing.T) { suite[name](b.New(t)) })
	}
}

// Fixture is a client and a folder, not yet made, for one test. Its helpers fail the test on an error.
type Fixture struct {
	*testing.T
	Backend
	Client *storage.Client
	Dir    storage.Path
	ctx    context.Context
}

// New makes a fixture.
func (b Backend) New(t *testing.T) *Fixture {
	f := &Fixture{T: t, Backend: b, Dir: b.Root.Join(strings.ToLower(rand.Text()[:10])), ctx: t.Context()}
	f.Client = f.newClient()
	t.Cleanup(f.Client.Close)
	return f
}

func (f *Fixture) newClient() *storage.Client {
	// AWS's library reads only the process's environment, which parallel tests share.
	settings := map[string]string{}
	for variable, name := range map[string]string{
		"AWS_ENDPOINT_URL": "endpoint", "AWS_REGION": "endpoint.region",
		"AWS_ACCESS_KEY_ID": "access.key", "AWS_SECRET_ACCESS_KEY": "secret.key", "AWS_SESSION_TOKEN": "session.token",
	} {
		settings["fs.s3a."+name] = f.Env[variable]
	}
	maps.Copy(settings, f.Settings)
	return &storage.Client{Settings: settings, HadoopEnv: func(name string) string { return f.Env[name] }}
}

// Must stops the test on an error.
func (f *Fixture) Must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// Write stores a file under Dir.
func (f *Fixture) Write(name, content string) storage.Path {
	f.Helper()
	p := f.Dir.Join(name)
	f.Must(f.Client.WriteFrom(f.ctx, p, strings.NewReader(content)))
	return p
}

// Read gives a range of a file.
func (f *Fixture) Read(p storage.Path, offset, length int64) string {
	f.Helper()
	r, err := f.Client.Open(f.ctx, p, offset, length)
	f.Must(err)
	defer r.Close()
	data, err := io.ReadAll(r)
	f.Must(err)
	return string(data)
}

// Files maps the relative name of each file under dir to its content, and of each empty folder, with a slash, to "".
func (f *Fixture) Files(dir storage.Path) map[string]string {
	f.Helper()
	infos, err := f.Client.List(f.ctx, dir)
	f.Must(err)
	files := map[string]string{}
	for _, info := range infos {
		name := info.Path.Base()
		if !info.IsDir {
			files[name] = f.Read(info.Path, 0, -1)
			continue
		}
		inner := f.Files(info.Path)
		if len(inner) == 0 {
			files[name+"/"] = ""
		}
		for rest, content := range inner {
			files[name+"/"+rest] = content
		}
	}
	return files
}

// Expect checks all that is under dir, and that no unfinished upload is left there.
func (f *Fixture) Expect(dir storage.Path, want map[string]string) {
	f.Helper()
	if diff := cmp.Diff(want, f.Files(dir)); diff != "" {
		f.Fatalf("%s (-want +got):\n%s", dir, diff)
	}
	f.expectNoUploads(dir)
}

func (f *Fixture) expectNoUploads(dir storage.Path) {
	f.Helper()
	if f.Uploads != nil {
		if keys := f.Uploads(f.T, dir); len(keys) > 0 {
			f.Fatalf("unfinished uploads remain: %q", keys)
		}
	}
}
