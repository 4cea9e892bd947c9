package storagetest

import (
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"example.com/jobtracker/internal/storage"
)

// The credentials of the S3 servers that tests start.
const (
	AccessKey = "test-access-key"
	SecretKey = "test-secret-key"
)

// S3Backend makes a bucket on a server that a test has started on loopback.
func S3Backend(t testing.TB, address string) (Backend, error) {
	const bucket = "jobs"
	core, err := minio.NewCore(address, &minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Region: "us-east-1", MaxRetries: 1})
	if err != nil {
		return Backend{}, err
	}
	if exists, _ := core.BucketExists(t.Context(), bucket); !exists {
		if err := core.MakeBucket(t.Context(), bucket, minio.MakeBucketOptions{}); err != nil {
			return Backend{}, err
		}
	}
	return Backend{
		Root: storage.Path{Scheme: storage.SchemeS3, Host: bucket, Name: "/"},
		Env: map[string]string{
			"AWS_ENDPOINT_URL": "http://" + address, "AWS_EC2_METADATA_DISABLED": "true",
			// With other values in a developer's shell or profile, these would lead away from loopback.
			"AWS_ENDPOINT_URL_S3": "", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
			"AWS_ACCESS_KEY_ID": AccessKey, "AWS_SECRET_ACCESS_KEY": SecretKey,
		},
		Uploads: func(t testing.TB, dir storage.Path) (keys []string) {
			t.Helper()
			// The whole bucket is listed, since MinIO knows no prefixes here.
			for upload := range core.ListIncompleteUploads(t.Context(), bucket, "", true) {
				if upload.Err != nil && minio.ToErrorResponse(upload.Err).Code != minio.NoSuchUpload {
					t.Fatal(upload.Err)
				}
				if strings.HasPrefix("/"+upload.Key, dir.Name+"/") {
					keys = append(keys, upload.Key)
				}
			}
			return keys
		},
	}, nil
}
