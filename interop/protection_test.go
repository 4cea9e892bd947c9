//go:build interop

package interop

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/storagetest"
	"example.com/jobtracker/internal/test/clustertest"
)

// startMinIOWithTLS gives a MinIO that has a KMS key named etl, and a client that can look at its objects.
func startMinIOWithTLS(t *testing.T) (storagetest.Backend, *minio.Client) {
	// MinIO borrows the certificate of Go's test server. A proxy lets the bucket be made and seen without TLS.
	port, certs := freePorts(t, 1)[0], t.TempDir()
	address := fmt.Sprint("127.0.0.1:", port)
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	err = errors.Join(err,
		os.WriteFile(certs+"/public.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}), 0o644),
		os.WriteFile(certs+"/private.key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	runMinIO(t, port, []string{"--certs-dir", certs}, "MINIO_KMS_SECRET_KEY=etl:"+base64.StdEncoding.EncodeToString(make([]byte, 32)))
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: address})
	forward.Transport, forward.ErrorHandler = lender.Client().Transport, func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy := httptest.NewServer(forward)
	t.Cleanup(proxy.Close)

	backend := waitForS3(t, proxy.Listener.Addr().(*net.TCPAddr).Port)
	backend.Env["AWS_ENDPOINT_URL"], backend.Env["AWS_CA_BUNDLE"] = "https://"+address, certs+"/public.crt"
	t.Setenv("AWS_CA_BUNDLE", backend.Env["AWS_CA_BUNDLE"])
	raw, err := minio.New(proxy.Listener.Addr().String(), &minio.Options{Creds: credentials.NewStaticV4(storagetest.AccessKey, storagetest.SecretKey, "")})
	if err != nil {
		t.Fatal(err)
	}
	return backend, raw
}

func TestMinIOWithEncryption(t *testing.T) {
	plain, raw := startMinIOWithTLS(t)
	for algorithm, c := range map[string]struct{ key, shown string }{
		"AES256": {"", "AES256"}, "SSE-KMS": {"etl", "aws:kms"}, "SSE-C": {base64.StdEncoding.EncodeToString([]byte(strings.Repeat("k", 32))), "correct parameters must be provided"},
	} {
		t.Run(algorithm, func(t *testing.T) {
			b := plain
			b.Settings = map[string]string{"fs.s3a.encryption.algorithm": algorithm, "fs.s3a.encryption.key": c.key}
			storagetest.RunOnly(t, b, "ReadAndWrite", "ChangedFiles", "LargeFile", "Rename", "Commit", "FoldersAndRemoval")

			// Only the submitter has the settings.
			conf := t.TempDir()
			writeSite(t, filepath.Join(conf, "core-site.xml"), "fs.s3a.encryption.algorithm", algorithm, "fs.s3a.encryption.key", c.key)
			onEachRunner(t, plain, func(t *testing.T, s *session) {
				f := b.New(t)
				testStreaming(f, s.with("HADOOP_CONF_DIR="+conf))
				for _, name := range []string{"_SUCCESS", "part-00000", "note-1"} {
					object, err := raw.StatObject(t.Context(), f.Dir.Host, f.Dir.Join("out", name).Name[1:], minio.StatObjectOptions{})
					if got := fmt.Sprint(object.Metadata.Get("X-Amz-Server-Side-Encryption"), err); !strings.Contains(got, c.shown) {
						t.Errorf("without a key, %s shows %q, want %q", name, got, c.shown)
					}
				}
			})
		})
	}
}

// testOpenFile reads files that Hadoop's own client has flushed and not closed.
func testOpenFile(t *testing.T, c *hdfsCluster) {
	for _, size := range []int{1000, 800_000} { // the second fills a block
		f := c.New(t)
		p, content := f.Dir.Join("log"), strings.Repeat("x", 2*size)
		c.order(t, "leave-open", p.Name, fmt.Sprint(size))
		listed, err := f.Client.Stat(t.Context(), p)
		f.Must(err)
		if listed.Size == int64(len(content)) {
			t.Fatal("the name node knows the whole size, so this shows nothing")
		}
		if got := f.Read(p, 0, -1); got != content {
			t.Errorf("read %d bytes of %d", len(got), len(content))
		}
		if _, err := f.ReadListed(listed); !errors.Is(err, storage.ErrChanged) || !strings.Contains(err.Error(), "open for writing") {
			t.Errorf("as an input, it gave %v", err)
		}
		_, stderr, status := newSession(t, f.Backend).try(t, clustertest.Binary(t), "streaming", "-input", p.String(), "-output", f.Dir.Join("out").String())
		if status == 0 || !strings.Contains(stderr, p.String()) {
			t.Errorf("a job over it gave status %d:\n%s", status, stderr)
		}
	}
}

// testHDFSProtection asks for what this cluster cannot give: it has no KMS to speak to, and its data nodes do not encrypt.
func testHDFSProtection(t *testing.T, c *hdfsCluster) {
	f := c.New(t)
	f.Client.RetryFor = time.Second
	zone := f.Dir.Join("zone")
	f.Must(f.Client.MkdirAll(t.Context(), zone))
	c.order(t, "encrypt", zone.Name)
	if err := f.Client.WriteFrom(t.Context(), zone.Join("new"), strings.NewReader("x")); err == nil || !strings.Contains(err.Error(), "KMS") {
		t.Errorf("a write in an encryption zone gave %v", err)
	}
	if _, err := f.Client.Open(t.Context(), zone.Join("sub/secret"), 0, -1); err == nil || !strings.Contains(err.Error(), "KMS") {
		t.Errorf("a read in an encryption zone gave %v", err)
	}
	newSession(t, f.Backend).run(t, clustertest.Binary(t), "hadoop", "fs", "-rm", zone.Join("sub/secret").Name)
	_, err := f.Client.Stat(t.Context(), zone.Join(".Trash", f.Client.UserName(), "Current", zone.Name, "sub/secret"))
	f.Must(err)

	for name, value := range map[string]string{"dfs.encrypt.data.transfer": "true", "dfs.data.transfer.protection": "authentication, privacy"} {
		strict := c.Backend
		strict.Settings = map[string]string{name: value}
		g := strict.New(t)
		g.Client.RetryFor = time.Second
		if err := g.Client.WriteFrom(t.Context(), g.Dir.Join("file"), strings.NewReader("x")); err == nil {
			t.Errorf("with %s, a file was sent in the clear", name)
		}
	}

	private := c.Backend
	private.Settings = map[string]string{"fs.permissions.umask-mode": "u=rwx,g=rx,o="}
	g := private.New(t)
	g.RunJob(g.Dir)
	for name, want := range map[string]fs.FileMode{".": 0o750, "part-00000": 0o640, "_SUCCESS": 0o640} {
		if info, err := g.Client.Stat(t.Context(), g.Dir.Join(name)); err != nil || info.Mode != want {
			t.Errorf("%s has mode %v, %v", name, info.Mode, err)
		}
	}
}

// testNameServiceTravels has nodes that know nothing of HDFS.
func testNameServiceTravels(t *testing.T, c *hdfsCluster) {
	onEachRunner(t, storagetest.Backend{}, func(t *testing.T, s *session) {
		testStreaming(c.New(t), s.with("HADOOP_CONF_DIR="+c.Env["HADOOP_CONF_DIR"]))
	})
}
