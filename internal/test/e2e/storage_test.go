package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/storage/storagetest"
	"example.com/jobtracker/internal/test/clustertest"
)

// bucket is an S3 server of a test's own, which counts the objects that were begun without encryption.
type bucket struct {
	*storagetest.Fixture
	inTheClear atomic.Int32
}

func newBucket(t *testing.T) *bucket {
	b, s3 := new(bucket), gofakes3.New(s3mem.New()).Server()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && r.URL.Query().Has("uploads") && r.Header.Get("X-Amz-Server-Side-Encryption") == "" {
			b.inTheClear.Add(1)
		}
		s3.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	backend, err := storagetest.S3Backend(t, server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	b.Fixture = backend.New(t)
	b.Dir = b.Root
	return b
}

func (b *bucket) environ() (env []string) {
	for name, value := range b.Env {
		env = append(env, name+"="+value)
	}
	return env
}

// onNodes gives the nodes a bucket's endpoint, and its credentials for their tasks.
func (b *bucket) onNodes(c *devcluster.Cluster) {
	for _, node := range c.Nodes {
		node.Env, node.Flags = b.environ(), append(node.Flags, "--task-env", "AWS_*")
	}
}

// streamTo runs a streaming job from s3://jobs/in, as a submitter who has a bucket's settings and one of Hadoop's.
func (r *rig) streamTo(b *bucket, name, value string, args ...string) (status int, output string) {
	r.write("conf/core-site.xml", `<configuration><property name="`+name+`" value="`+value+`"/></configuration>`)
	command := exec.CommandContext(r.ctx, clustertest.Binary(r), append([]string{"streaming", "-input", "s3://jobs/in", "-numReduceTasks", "0"}, args...)...)
	command.Dir, command.Env = r.dir, slices.Concat(os.Environ(), r.Environ(), b.environ(), []string{"HADOOP_CONF_DIR=" + r.path("conf")})
	text, _ := command.CombinedOutput()
	return command.ProcessState.ExitCode(), string(text)
}

func TestTasksUseTheSubmittersStoreAndEncryption(t *testing.T) {
	submitters, nodes := newBucket(t), newBucket(t)
	submitters.Write("in", "the submitter's")
	nodes.Write("in", "the node's")
	r := start(t, devcluster.Config{Servers: 1, Nodes: 1}, nodes.onNodes)
	const algorithm = "fs.s3a.encryption.algorithm"
	for output, args := range map[string][]string{"cluster": nil, "local": {"-jt", "local"}} {
		args = append(args, "-D", "mapreduce.job.maps=1", "-output", "s3://jobs/"+output, "-mapper", `sh -c 'echo "$(cat) $AWS_ENDPOINT_URL"'`)
		if status, text := r.streamTo(submitters, algorithm, "AES256", args...); status != 0 {
			t.Fatalf("status %d:\n%s", status, text)
		}
		submitters.Expect(submitters.Dir.Join(output), map[string]string{"_SUCCESS": "", "part-00000": "the submitter's " + submitters.Env["AWS_ENDPOINT_URL"] + "\t\n"})
	}
	if status, text := r.streamTo(submitters, "other", "x", "-D", algorithm+"=SSE-KMS", "-output", "s3://jobs/given"); status != 0 {
		t.Errorf("with -D: status %d:\n%s", status, text)
	}
	if n := submitters.inTheClear.Load(); n > 0 {
		t.Errorf("%d objects were not encrypted", n)
	}
	nodes.Expect(nodes.Dir, map[string]string{"in": "the node's"})
	if status, text := r.streamTo(submitters, algorithm, "CSE-KMS", "-output", "s3://jobs/refused"); status != 3 || !strings.Contains(text, algorithm) {
		t.Errorf("encryption by the client: status %d:\n%s", status, text)
	}
}
