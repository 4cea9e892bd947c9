package storage

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"io/fs"
	"net/http"
	"slices"
	"time"

	"github.com/minio/minio-go/v7"
)

// S3 takes 10,000 parts. They start small, since a writer holds two in memory, and double in size
// every partsPerSize, which allows for a file of 484 GiB.
const (
	firstPartBytes = 8 << 20
	partsPerSize   = 2000
	maxParts       = 10_000
)

// contentMD5 lets the server check a body. Buckets with object lock insist on it.
func contentMD5(data []byte) string {
	sum := md5.Sum(data)
	return base64.StdEncoding.EncodeToString(sum[:])
}

func (s *s3Store) put(ctx context.Context, key string, data []byte, options minio.PutObjectOptions) error {
	if s.protection.unwritable != nil {
		return s.protection.unwritable
	}
	options.DisableContentSha256, options.ServerSideEncryption = true, s.protection
	return s.do(ctx, func() error {
		_, err := s.core.PutObject(ctx, s.bucket, key, bytes.NewReader(data), int64(len(data)), contentMD5(data), "", options)
		return err
	})
}

// upload is a multipart upload: data that no reader sees until it is completed.
type upload struct {
	*s3Store
	key, id string
	writer  string // who began it, which the completed object will show
	parts   []minio.CompletePart
	begun   time.Time // known of one that was listed
}

// writerHeader is the metadata by which a completed object is traced to its upload.
const writerHeader = "Jobtracker-Attempt"

func writerMark(writer string) string { return hashOf([]byte(writer))[:32] }

func writerOf(object minio.ObjectInfo) string {
	return object.Metadata.Get("X-Amz-Meta-" + writerHeader)
}

func (u *upload) options() minio.PutObjectOptions {
	options := minio.PutObjectOptions{ServerSideEncryption: u.protection}
	if u.writer != "" {
		options.UserMetadata = map[string]string{writerHeader: writerMark(u.writer)}
	}
	return options
}

func (u *upload) begin(ctx context.Context) error {
	if u.protection.unwritable != nil {
		return u.protection.unwritable
	}
	return u.do(ctx, func() (err error) {
		u.id, err = u.core.NewMultipartUpload(ctx, u.bucket, u.key, u.options())
		return err
	})
}

// isComplete reports whether the object under the upload's key came from it.
func (u *upload) isComplete(ctx context.Context) (bool, error) {
	object, err := u.head(ctx, u.key)
	return err == nil && writerOf(object) == writerMark(u.writer), ignoreMissing(err)
}

func (u *upload) addPart(ctx context.Context, data []byte) error {
	if len(u.parts) == maxParts {
		return errors.New("the file is over the limit of 484 GiB for S3: use more reducers")
	}
	options := minio.PutObjectPartOptions{Md5Base64: contentMD5(data), DisableContentSha256: true, SSE: u.protection.customerKey}
	err := u.do(ctx, func() error {
		part, err := u.core.PutObjectPart(ctx, u.bucket, u.key, u.id, len(u.parts)+1, bytes.NewReader(data), int64(len(data)), options)
		if err == nil {
			u.parts = append(u.parts, minio.CompletePart{PartNumber: len(u.parts) + 1, ETag: part.ETag})
		}
		return err
	})
	if len(data) == 0 && hasStatus(err, http.StatusBadRequest, http.StatusLengthRequired) {
		return nil // some servers take no empty part, which complete makes up for
	}
	return err
}

// loadParts asks the server for the parts, which would not fit in a receipt, and gives their total size.
func (u *upload) loadParts(ctx context.Context) (size int64, err error) {
	u.parts = nil
	for page := (minio.ListObjectPartsResult{IsTruncated: true}); page.IsTruncated; {
		marker := page.NextPartNumberMarker
		err := u.do(ctx, func() (err error) {
			page, err = u.core.ListObjectParts(ctx, u.bucket, u.key, u.id, marker, 1000)
			return err
		})
		if err != nil {
			return 0, err
		}
		if page.IsTruncated && page.NextPartNumberMarker <= marker {
			return 0, errors.New("the server's list of parts does not advance")
		}
		for _, part := range page.ObjectParts {
			// Some servers list a part twice if it was sent twice.
			if n := len(u.parts); n == 0 || u.parts[n-1].PartNumber != part.PartNumber {
				u.parts = append(u.parts, minio.CompletePart{PartNumber: part.PartNumber, ETag: part.ETag})
				size += part.Size
			}
		}
	}
	return size, nil
}

func (u *upload) complete(ctx context.Context, options minio.PutObjectOptions) error {
	if len(u.parts) == 0 {
		if err := u.put(ctx, u.key, nil, u.options()); err != nil {
			return err
		}
		return u.abort(ctx)
	}
	options.ServerSideEncryption = u.protection.customerKey
	return u.do(ctx, func() error {
		_, err := u.core.CompleteMultipartUpload(ctx, u.bucket, u.key, u.id, u.parts, options)
		return err
	})
}

func (u *upload) abort(ctx context.Context) error {
	return ignoreMissing(u.do(ctx, func() error { return u.core.AbortMultipartUpload(ctx, u.bucket, u.key, u.id) }))
}

// giveUp aborts the upload if it was begun, even after ctx has ended.
func (u *upload) giveUp(ctx context.Context) {
	if u.id != "" {
		ctx, cancel := cleanupContext(ctx)
		defer cancel()
		_ = u.abort(ctx)
	}
}

// s3Writer fills one part while it sends the one before.
type s3Writer struct {
	ctx    context.Context
	upload upload
	// pending leaves the upload unfinished at Close, for the job's commit.
	pending bool

	filling, sending []byte
	sent             chan error // not nil while a part is under way
	count            int
	err              error
}

func (w *s3Writer) Write(b []byte) (int, error) {
	total := len(b)
	for len(b) > 0 && w.err == nil {
		room := firstPartBytes<<(w.count/partsPerSize) - len(w.filling)
		if room == 0 {
			w.send()
			continue
		}
		n := min(len(b), room)
		if len(w.filling)+n > max(cap(w.filling), 256<<10) {
			w.filling = slices.Grow(w.filling, room) // in one step, once the file is not a small one
		}
		w.filling, b = append(w.filling, b[:n]...), b[n:]
	}
	return total - len(b), w.err
}

func (w *s3Writer) wait() {
	if w.sent != nil {
		w.err = cmp.Or(w.err, <-w.sent)
		w.sent = nil
	}
}

func (w *s3Writer) send() {
	w.wait()
	if w.err == nil && w.upload.id == "" {
		w.upload.writer = randomToken()
		w.err = w.upload.begin(w.ctx)
	}
	if w.err != nil {
		return
	}
	w.filling, w.sending = w.sending[:0], w.filling
	w.count++
	w.sent = make(chan error, 1)
	go func() { w.sent <- w.upload.addPart(w.ctx, w.sending) }()
}

func (w *s3Writer) Close() error {
	if w.err == nil {
		w.err = w.finish()
	}
	if w.err == nil && !w.pending {
		w.err = w.upload.confirmEncrypted(w.ctx, w.upload.key)
	}
	if err := w.err; err != nil {
		w.Discard()
		return err
	}
	w.err, w.upload.id, w.filling, w.sending = fs.ErrClosed, "", nil, nil
	return nil
}

func (w *s3Writer) finish() error {
	if w.upload.id == "" {
		return w.upload.put(w.ctx, w.upload.key, w.filling, minio.PutObjectOptions{})
	}
	w.send() // the last part is empty only if the file is
	w.wait()
	if w.err != nil || w.pending {
		return w.err
	}
	err := w.upload.complete(w.ctx, minio.PutObjectOptions{})
	if err != nil {
		// The reply may have been lost, and the retry refused.
		if done, _ := w.upload.isComplete(w.ctx); done {
			return nil
		}
	}
	return err
}

func (w *s3Writer) Discard() {
	w.wait()
	w.upload.giveUp(w.ctx)
	w.err, w.upload.id, w.filling, w.sending = cmp.Or(w.err, fs.ErrClosed), "", nil, nil
}
