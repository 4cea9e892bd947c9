package storage

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"
	"golang.org/x/sync/errgroup"
)

// s3Parallelism bounds the requests that one commit, removal or move has under way.
const s3Parallelism = 16

// s3Store is one bucket. As in Hadoop, a folder is any prefix in use, or an empty object named "folder/".
type s3Store struct {
	core      *minio.Core
	bucket    string
	source    *credentialSource
	transport *http.Transport
	retry     *retrier

	// jobsEndpoint is set if the endpoint came with a job, and so may be one that only its submitter can reach.
	jobsEndpoint        bool
	protection          s3Protection
	encryptionConfirmed atomic.Bool
}

func (s *s3Store) close() { s.transport.CloseIdleConnections() }

func keyOf(p Path) string { return p.Name[1:] }

func prefixOf(dir Path) string { return strings.TrimPrefix(dir.Name[1:]+"/", "/") }

// s3Error is a server's refusal, with no credential in it.
type s3Error struct {
	status     int
	code, text string
}

func (e s3Error) Error() string { return e.text }

func (e s3Error) Is(target error) bool {
	return target == fs.ErrNotExist && e.status == http.StatusNotFound ||
		target == fs.ErrPermission && e.status == http.StatusForbidden
}

func hasStatus(err error, statuses ...int) bool {
	var refusal s3Error
	return errors.As(err, &refusal) && slices.Contains(statuses, refusal.status)
}

func (s *s3Store) translate(err error) error {
	var response minio.ErrorResponse
	if s.jobsEndpoint && errors.As(err, new(*net.OpError)) {
		return fmt.Errorf("%w (the endpoint is the submitter's; if nodes reach the store at another, give that with -cmdenv AWS_ENDPOINT_URL=URL)", err)
	}
	if !errors.As(err, &response) {
		return err
	}
	text := s.source.redact(response.Code + ": " + response.Message)
	if response.StatusCode == http.StatusForbidden {
		text += " (credentials from " + s.source.name + ")"
	}
	if s.protection.customerKey != nil {
		text = strings.ReplaceAll(text, s.protection.header.Get(encrypt.SseCustomerKey), "[redacted]")
	}
	if response.Code == minio.NoSuchKey {
		text = syscall.ENOENT.Error()
	}
	return s3Error{status: response.StatusCode, code: response.Code, text: text}
}

func s3Transient(err error) bool {
	var refusal s3Error
	var noCredentials credentialError
	var badCertificate *tls.CertificateVerificationError
	switch {
	case errors.As(err, &refusal):
		return refusal.status >= 500 && refusal.status != http.StatusNotImplemented ||
			refusal.status == http.StatusTooManyRequests || refusal.status == http.StatusRequestTimeout ||
			// A long call is answered with 200 at once, so its failure shows only in the code.
			isTransientCode(refusal.code)
	case errors.As(err, &noCredentials):
		return noCredentials.transient
	case errors.As(err, &badCertificate), errors.Is(err, http.ErrSchemeMismatch):
		return false
	}
	var network net.Error
	var cutShort *xml.SyntaxError
	return errors.As(err, &network) || errors.As(err, &cutShort) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
}

func isTransientCode(code string) bool {
	_, throttled := retry.DefaultThrottleErrorCodes[code]
	_, timedOut := retry.DefaultRetryableErrorCodes[code]
	return throttled || timedOut || slices.Contains([]string{"InternalError", "ServiceUnavailable", "ConditionalRequestConflict", "IDPCommunicationError"}, code)
}

func (s *s3Store) do(ctx context.Context, f func() error) error {
	return s.retry.do(ctx, func() error { return s.translate(f()) })
}

// inParallel calls f for each item, until one fails.
func inParallel[T any](ctx context.Context, items []T, f func(context.Context, T) error) error {
	group, failed := errgroup.WithContext(context.WithoutCancel(ctx))
	group.SetLimit(s3Parallelism)
	for _, item := range items {
		if failed.Err() == nil {
			group.Go(func() error { return f(ctx, item) })
		}
	}
	return group.Wait()
}

func objectInfo(p Path, object minio.ObjectInfo) Info {
	info := Info{Path: p, Size: object.Size, BlockSize: defaultBlockSize, ModTime: object.LastModified, Mode: 0o666, Replication: 1}
	if object.ETag != "" {
		info.Version = versionOf(object.ETag)
	}
	return info
}

func folderInfo(p Path) Info { return Info{Path: p, IsDir: true, Mode: 0o777} }

func (s *s3Store) readOptions() minio.GetObjectOptions {
	return minio.GetObjectOptions{ServerSideEncryption: s.protection.customerKey}
}

func (s *s3Store) head(ctx context.Context, key string) (object minio.ObjectInfo, err error) {
	err = s.do(ctx, func() error {
		object, err = s.core.StatObject(ctx, s.bucket, key, s.readOptions())
		if refusal := minio.ToErrorResponse(err); refusal.StatusCode == http.StatusBadRequest && refusal.Message == "400 Bad Request" {
			// A refused HEAD has no reason in it.
			refusal.Message = "as happens if the object's SSE-C key is not fs.s3a.encryption.key, or a session token has expired"
			return refusal
		}
		if err == nil && object.Size < 0 {
			return s3Error{text: "the server does not give the object's size, as happens if it or a proxy recompresses objects"}
		}
		return err
	})
	return object, err
}

// objects lists under a prefix, page by page, until it has limit entries; 0 means all.
func (s *s3Store) objects(ctx context.Context, prefix string, recursive bool, limit int) (objects []minio.ObjectInfo, err error) {
	err = s.do(ctx, func() error {
		objects = nil
		for object := range s.core.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: recursive, MaxKeys: limit}) {
			if object.Err != nil {
				return object.Err
			}
			objects = append(objects, object)
			if len(objects) == limit {
				break
			}
		}
		return ctx.Err() // the iterator ends silently when cancelled
	})
	return objects, err
}

func (s *s3Store) stat(ctx context.Context, p Path) (Info, error) {
	var headErr error
	if p.Name != "/" {
		object, err := s.head(ctx, keyOf(p))
		// Some servers answer for a folder as if it were an empty object.
		if err == nil && (object.Size > 0 || !isFolderType(object.ContentType)) {
			return objectInfo(p, object), nil
		}
		// A refused HEAD has no reason in it, so the listing is asked for one.
		if headErr = ignoreMissing(err); headErr != nil && !errors.Is(err, fs.ErrPermission) {
			return Info{}, err
		}
	}
	under, err := s.objects(ctx, prefixOf(p), true, 1)
	if err == nil && (len(under) > 0 || p.Name == "/") {
		return folderInfo(p), nil
	}
	return Info{}, cmp.Or(err, headErr, error(syscall.ENOENT))
}

const folderType = "application/x-directory"

func isFolderType(contentType string) bool {
	return strings.HasPrefix(contentType, folderType) || contentType == "httpd/unix-directory"
}

func (s *s3Store) list(ctx context.Context, dir Path) ([]Info, error) {
	objects, err := s.objects(ctx, prefixOf(dir), false, 0)
	if err != nil {
		return nil, err
	}
	if len(objects) == 0 {
		return nil, s.checkListed(ctx, dir)
	}
	infos := make([]Info, 0, len(objects))
	for _, object := range objects {
		name, isFolder := strings.CutSuffix(strings.TrimPrefix(object.Key, prefixOf(dir)), "/")
		switch {
		case object.Key == prefixOf(dir):
		case name == "" || name == "." || name == ".." || strings.Contains(name, "/"):
			// Cleaning it would name another object, and leaving it out would lose data silently.
			return nil, fmt.Errorf("the key %q is not a valid path: rename it", object.Key)
		case isFolder:
			infos = append(infos, folderInfo(dir.Join(name)))
		default:
			infos = append(infos, objectInfo(dir.Join(name), object))
		}
	}
	return infos, nil
}

// checkListed accepts a folder with nothing in it if its parent's listing shows it. SeaweedFS keeps
// an emptied folder for a while, and a walk must not stumble on it.
func (s *s3Store) checkListed(ctx context.Context, dir Path) error {
	if dir.Name == "/" {
		return nil
	}
	near, err := s.objects(ctx, keyOf(dir), false, 1000)
	if err == nil && !slices.ContainsFunc(near, func(o minio.ObjectInfo) bool { return o.Key == prefixOf(dir) }) {
		return syscall.ENOENT
	}
	return err
}

func (s *s3Store) open(ctx context.Context, request readRequest) (io.ReadCloser, error) {
	p := request.path
	// A range past the end is refused or ignored, by one server or another, so the size is learnt first.
	first, err := s.head(ctx, keyOf(p))
	if err == nil {
		err = cmp.Or(request.check(objectInfo(p, first)), checkReadable(first))
	}
	if err != nil {
		return nil, err
	}
	r := &resumingReader{ctx: ctx, retry: s.retry, path: p, offset: request.offset, end: request.end(first.Size)}
	r.reopen = func(offset, end int64) (io.ReadCloser, error) {
		options := s.readOptions()
		options.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, end-1))
		body, object, header, err := s.core.GetObject(ctx, s.bucket, keyOf(p), options)
		if err = s.translate(err); hasStatus(err, http.StatusRequestedRangeNotSatisfiable) {
			return nil, errRewritten
		} else if err != nil {
			return nil, err
		}
		if object.ETag != first.ETag {
			body.Close()
			return nil, errRewritten
		}
		if offset > 0 && !strings.HasPrefix(header.Get("Content-Range"), fmt.Sprintf("bytes %d-", offset)) {
			body.Close()
			return nil, s3Error{text: "the server ignores the Range header"}
		}
		return body, nil
	}
	return r, nil
}

func (s *s3Store) create(ctx context.Context, p Path) (Writer, error) {
	if s.protection.unwritable != nil {
		return nil, s.protection.unwritable
	}
	return &s3Writer{ctx: ctx, upload: upload{s3Store: s, key: keyOf(p)}}, nil
}

func (s *s3Store) mkdirAll(ctx context.Context, dir Path) error {
	info, err := s.stat(ctx, dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return s.put(ctx, prefixOf(dir), nil, minio.PutObjectOptions{ContentType: folderType})
	case err == nil && !info.IsDir:
		return syscall.EEXIST
	}
	return err
}
