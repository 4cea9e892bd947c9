package storage_test

import (
	"encoding/base64"
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/storagetest"
)

const sse = "X-Amz-Server-Side-Encryption"

func TestEveryNewObjectIsProtected(t *testing.T) {
	for name, c := range map[string]struct{ settings, want map[string]string }{
		"AES256": {map[string]string{"fs.s3a.encryption.algorithm": "aes256"}, map[string]string{sse: "AES256"}},
		"the older names": {
			map[string]string{"fs.s3a.server-side-encryption-algorithm": "SSE-KMS", "fs.s3a.server-side-encryption.key": "alias/etl"},
			map[string]string{sse: "aws:kms", sse + "-Aws-Kms-Key-Id": "alias/etl"},
		},
		"one bucket's": {
			map[string]string{"fs.s3a.encryption.algorithm": "AES256", "fs.s3a.bucket.jobs.server-side-encryption-algorithm": "DSSE-KMS", "fs.s3a.encryption.context": "team = etl"},
			map[string]string{sse: "aws:kms:dsse", sse + "-Context": base64.StdEncoding.EncodeToString([]byte(`{"team":"etl"}`))},
		},
		"an ACL and headers": {
			map[string]string{"fs.s3a.acl.default": "BucketOwnerFullControl", "fs.s3a.create.header.x-amz-tagging": "class=private", "fs.s3a.bucket.other.acl.default": "PublicRead"},
			map[string]string{"X-Amz-Acl": "bucket-owner-full-control", "X-Amz-Tagging": "class=private"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, setFault := fakeS3(t)
			maps.Copy(f.Client.Settings, c.settings)
			var made atomic.Int32
			setFault(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if query := r.URL.Query(); r.Method == http.MethodPut && !query.Has("uploadId") || r.Method == http.MethodPost && query.Has("uploads") {
					made.Add(1)
					for header, want := range c.want {
						if got := r.Header.Get(header); got != want {
							t.Errorf("%s %s has %s: %q, want %q", r.Method, r.URL, header, got, want)
						}
					}
				}
				next.ServeHTTP(w, r)
			})
			f.Expect(f.Dir, f.RunJob(f.Dir))
			f.Write("large", storagetest.RandomText(9<<20))
			f.Must(f.Client.Rename(t.Context(), f.Write("small", "x"), f.Dir.Join("moved")))
			f.Must(f.Client.MkdirAll(t.Context(), f.Dir.Join("folder")))
			if made.Load() < 10 {
				t.Errorf("only %d requests made objects", made.Load())
			}
		})
	}
}

func TestProtectionThatCannotBeAppliedIsRefused(t *testing.T) {
	key := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("k", 32)))
	for want, settings := range map[string]map[string]string{
		"CSE-KMS":              {"fs.s3a.encryption.algorithm": "CSE-KMS"},
		"AES-256":              {"fs.s3a.encryption.algorithm": "AES-256"},
		"takes no":             {"fs.s3a.encryption.algorithm": "AES256", "fs.s3a.encryption.key": key},
		"32 bytes":             {"fs.s3a.encryption.algorithm": "SSE-C", "fs.s3a.encryption.key": key[4:]},
		"no TLS":               {"fs.s3a.encryption.algorithm": "SSE-C", "fs.s3a.encryption.key": key},
		"looks like a key":     {"fs.s3a.encryption.algorithm": "SSE-KMS", "fs.s3a.encryption.key": key},
		"algorithm is not":     {"fs.s3a.encryption.key": key},
		"keystore":             {"hadoop.security.credential.provider.path": "jceks://file/etc/s3.jceks"},
		"canned ACL":           {"fs.s3a.acl.default": "OwnerOnly"},
		"accesspoint.required": {"fs.s3a.accesspoint.required": "true"},
	} {
		f, setFault := fakeS3(t)
		maps.Copy(f.Client.Settings, settings)
		setFault(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.Method != http.MethodGet && r.Method != http.MethodHead {
				t.Errorf("%s: %s %s was sent", want, r.Method, r.URL)
			}
			next.ServeHTTP(w, r)
		})
		_, jobErr := f.Client.SettingsFor(t.Context(), f.Dir, nil, nil)
		for _, err := range []error{jobErr, f.Client.WriteFrom(t.Context(), f.Dir, strings.NewReader("x")), f.Client.Output(f.Dir, "job").Setup(t.Context())} {
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), key[4:]) {
				t.Errorf("got %v, want %q and no key", err, want)
			}
		}
	}
}

func TestAServerThatIgnoresEncryptionIsFoundOut(t *testing.T) {
	f, setFault := fakeS3(t)
	f.Client.Settings["fs.s3a.encryption.algorithm"] = "AES256"
	setFault(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Del(sse)
		next.ServeHTTP(w, r)
	})
	for _, err := range []error{f.Client.WriteFrom(t.Context(), f.Dir.Join("file"), strings.NewReader("x")), f.Client.Output(f.Dir.Join("out"), "job").Setup(t.Context())} {
		if err == nil || !strings.Contains(err.Error(), "unencrypted") {
			t.Errorf("got %v", err)
		}
	}
	if _, err := f.Client.Stat(t.Context(), f.Dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("something was left in the clear: %v", err)
	}
}

func TestAMovedObjectKeepsItsKMSKey(t *testing.T) {
	f, setFault := fakeS3(t)
	writer := f.Backend
	writer.Settings = map[string]string{"fs.s3a.encryption.algorithm": "SSE-KMS", "fs.s3a.encryption.key": "alias/etl"}
	from := writer.New(t).Write("file", "x")
	var key atomic.Value
	setFault(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("X-Amz-Copy-Source") != "" {
			key.Store(r.Header.Get(sse) + " " + r.Header.Get(sse+"-Aws-Kms-Key-Id"))
		}
		next.ServeHTTP(w, r)
	})
	f.Must(f.Client.Rename(t.Context(), from, f.Dir))
	if key.Load() != "aws:kms alias/etl" {
		t.Errorf("the copy asked for %q", key.Load())
	}
}

func TestAnObjectThatItsWriterEncryptedIsNotTakenForData(t *testing.T) {
	f, setFault := fakeS3(t)
	p := f.Write("file", "ciphertext")
	setFault(withHeaders(func(h http.Header) { h.Set("X-Amz-Meta-X-Amz-Key-V2", "wrapped") }))
	if _, err := f.Client.Open(t.Context(), p, 0, -1); err == nil || !strings.Contains(err.Error(), "CSE") {
		t.Errorf("got %v", err)
	}
}

func TestAnObjectAndAFolderOfOneName(t *testing.T) {
	f, _ := fakeS3(t)
	f.Write("data/kept", "x")
	p := f.Write("data", "object")
	if matches, err := f.Client.Glob(t.Context(), f.Dir.Join("*")); err != nil || len(matches) != 2 || matches[0].IsDir || !matches[1].IsDir {
		t.Errorf("* matches %+v, %v", matches, err)
	}
	f.Must(f.Client.RemoveAll(t.Context(), p))
	f.Expect(f.Dir, map[string]string{"data/kept": "x"})
}

func TestAFirstAnswerOfSlowDownGetsFullPatience(t *testing.T) {
	f, setFault := fakeS3(t)
	f.Client.RetryFor = 3100 * time.Millisecond // just over what a store that never answers gets
	setFault(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		refuse(w, http.StatusServiceUnavailable, "SlowDown", "Please slow down")
	})
	t.Parallel()
	if _, err := f.Client.List(t.Context(), f.Dir); err == nil || !strings.Contains(err.Error(), "after 3.1s") {
		t.Errorf("got %v", err)
	}
}

func TestAWSMaxAttemptsIsFollowed(t *testing.T) {
	t.Setenv("AWS_MAX_ATTEMPTS", "1")
	f, setFault := fakeS3(t)
	setFault(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		refuse(w, http.StatusBadRequest, "ThrottlingException", "KMS is busy")
	})
	if _, err := f.Client.List(t.Context(), storage.Path{Scheme: "s3", Host: f.Dir.Host, Name: "/"}); err == nil || !strings.Contains(err.Error(), "max_attempts, which is 1") {
		t.Errorf("got %v", err)
	}
}
