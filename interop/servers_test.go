//go:build interop

package interop

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/storagetest"
)

// installed gives a path under the folder that `make interop` fills.
func installed(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("..", ".cache", "interop", name))
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		t.Fatalf("run `make interop`, which installs this: %v", err)
	}
	return path
}

// freePorts gives n different ports on loopback.
func freePorts(t *testing.T, n int) (ports []int) {
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer l.Close()
		ports = append(ports, l.Addr().(*net.TCPAddr).Port)
	}
	return ports
}

// start runs a server until the test ends, and shows the end of its log if the test fails.
func start(t *testing.T, cmd *exec.Cmd, env ...string) {
	t.Helper()
	cmd.Dir = t.TempDir()
	log, err := os.Create(filepath.Join(cmd.Dir, "log"))
	if err != nil {
		t.Fatal(err)
	}
	if cmd.Stderr = log; cmd.Stdout == nil {
		cmd.Stdout = log
	}
	cmd.Env = append(env, "HOME="+cmd.Dir, "TMPDIR="+cmd.Dir, "PATH="+os.Getenv("PATH"), "AWS_EC2_METADATA_DISABLED=true")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		log.Close()
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the log of %s ends:\n%s", filepath.Base(cmd.Path), text[max(0, len(text)-2000):])
		}
	})
}

func waitForS3(t *testing.T, port int) storagetest.Backend {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(200 * time.Millisecond) {
		backend, err := storagetest.S3Backend(t, fmt.Sprint("127.0.0.1:", port))
		if err == nil {
			return backend
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func runMinIO(t *testing.T, port int, flags []string, env ...string) {
	args := append([]string{"server", "data", "--quiet", "--address", fmt.Sprint("127.0.0.1:", port)}, flags...)
	start(t, exec.Command(installed(t, "s3/bin/minio"), args...), append(env,
		"MINIO_ROOT_USER="+storagetest.AccessKey, "MINIO_ROOT_PASSWORD="+storagetest.SecretKey,
		"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off", "MINIO_CI_CD=1")...)
}

func startMinIO(t *testing.T) storagetest.Backend {
	port := freePorts(t, 1)[0]
	runMinIO(t, port, nil)
	return waitForS3(t, port)
}

func startSeaweedFS(t *testing.T) storagetest.Backend {
	args := []string{
		"server", "-ip=127.0.0.1", "-dir=.", "-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=30",
		"-s3", "-s3.port.iceberg=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
	}
	ports := freePorts(t, 8)
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, fmt.Sprintf("-%s.port=%d", part, ports[2*i]), fmt.Sprintf("-%s.port.grpc=%d", part, ports[2*i+1]))
	}
	start(t, exec.Command(installed(t, "s3/bin/weed"), args...), "AWS_ACCESS_KEY_ID="+storagetest.AccessKey, "AWS_SECRET_ACCESS_KEY="+storagetest.SecretKey)
	backend := waitForS3(t, ports[0])
	keepEmptyFolders(t, fmt.Sprintf("http://127.0.0.1:%d/buckets/%s", ports[6], backend.Root.Host))
	return backend
}

// keepEmptyFolders turns off SeaweedFS's cleaner, which can take with a folder an upload that has just begun in it.
func keepEmptyFolders(t *testing.T, bucketURL string) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, bucketURL+"?tagging", nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Seaweed-X-Amz-Allow-Empty-Folders", "true")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusAccepted {
		t.Fatalf("the filer answered %s", response.Status)
	}
}

// hdfsCluster is a running hdfs/Cluster.java.
type hdfsCluster struct {
	storagetest.Backend
	orders  io.Writer
	answers *bufio.Scanner
}

const nameService = "testns"

func startHDFS(t *testing.T) *hdfsCluster {
	source, err := filepath.Abs("hdfs/Cluster.java")
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Djava.io.tmpdir=.",
		"--add-opens=java.base/java.lang=ALL-UNNAMED", "-cp", installed(t, "hdfs")+"/*", source, "data")
	orders, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	answers, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	start(t, cmd, "TZ=UTC")
	c := &hdfsCluster{orders: orders, answers: bufio.NewScanner(answers)}
	_, ports := c.answer(t)
	first, second, _ := strings.Cut(ports, " ")

	conf := t.TempDir()
	writeSite(t, filepath.Join(conf, "core-site.xml"), "fs.defaultFS", "hdfs://"+nameService)
	writeSite(t, filepath.Join(conf, "hdfs-site.xml"),
		"dfs.nameservices", nameService, "dfs.ha.namenodes."+nameService, "nn1, nn2",
		"dfs.namenode.rpc-address."+nameService+".nn1", "127.0.0.1:"+first,
		"dfs.namenode.rpc-address."+nameService+".nn2", "127.0.0.1:"+second,
		"dfs.client.failover.proxy.provider."+nameService, "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider",
		"dfs.blocksize", "4m")
	c.Root = storage.Path{Scheme: storage.SchemeHDFS, Host: nameService, Name: "/tests"}
	c.Env = map[string]string{"HADOOP_CONF_DIR": conf}
	return c
}

func writeSite(t *testing.T, file string, namesAndValues ...string) {
	text := "<configuration>\n"
	for i := 0; i < len(namesAndValues); i += 2 {
		text += fmt.Sprintf("<property><name>%s</name><value>%s</value></property>\n", namesAndValues[i], namesAndValues[i+1])
	}
	if err := os.WriteFile(file, []byte(text+"</configuration>\n"), 0o666); err != nil {
		t.Fatal(err)
	}
}

// order gives what the order printed, and its status.
func (c *hdfsCluster) order(t *testing.T, words ...string) (output, status string) {
	t.Helper()
	if _, err := fmt.Fprintln(c.orders, strings.Join(words, "\t")); err != nil {
		t.Fatal(err)
	}
	return c.answer(t)
}

func (c *hdfsCluster) answer(t *testing.T) (output, status string) {
	t.Helper()
	for c.answers.Scan() {
		if status, ok := strings.CutPrefix(c.answers.Text(), "done "); ok {
			return output, status
		}
		output += c.answers.Text() + "\n"
	}
	t.Fatalf("HDFS has stopped, after saying:\n%s", output)
	return "", ""
}
