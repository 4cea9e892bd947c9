package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/minio/minio-go/v7"
)

// s3Committer commits by completing multipart uploads. The output is open while the object _CLAIM
// holds the job's ID and there is no _SUCCESS.
//
// S3 cannot make a write depend on another object, so uploads serve as the fence. A writer begins
// an upload, then checks that the output is open, then completes it. The commit writes _SUCCESS,
// then aborts every upload, then deletes. A write whose check passed is thus aborted or deleted,
// however long it was paused.
type s3Committer struct {
	*s3Store
	dir Path
	job string
}

// maxRaces bounds how often a step starts again because another run got in its way.
const maxRaces = 5

func (s *s3Store) committer(dir Path, job string) committer {
	return s3Committer{s3Store: s, dir: dir, job: job}
}

func (c s3Committer) key(name string) string { return prefixOf(c.dir) + name }

// owner is the job that claims the output, if any.
func (c s3Committer) owner(ctx context.Context) (job string, err error) {
	err = c.do(ctx, func() error {
		body, _, _, err := c.core.GetObject(ctx, c.bucket, c.key(claimName), c.readOptions())
		if err != nil {
			return err
		}
		defer body.Close()
		data, err := io.ReadAll(io.LimitReader(body, 200))
		job = string(data)
		return err
	})
	return job, ignoreMissing(err)
}

// state reads the claim before _SUCCESS, since the commit removes the one after writing the other.
func (c s3Committer) state(ctx context.Context) (ours, committed bool, err error) {
	owner, err := c.owner(ctx)
	if err != nil {
		return false, false, err
	}
	_, err = c.head(ctx, c.key(successName))
	return owner == c.job, err == nil, ignoreMissing(err)
}

func (c s3Committer) checkOpen(ctx context.Context) error {
	ours, committed, err := c.state(ctx)
	if err == nil && (!ours || committed) {
		return ErrOutputClosed
	}
	return err
}

// fencedWrite writes a small object if check passes after its upload has begun.
func (c s3Committer) fencedWrite(ctx context.Context, key string, data []byte, onlyIfNew bool, check func(context.Context) error) error {
	u := upload{s3Store: c.s3Store, key: key}
	var options minio.PutObjectOptions
	if onlyIfNew {
		options.SetMatchETagExcept("*")
	}
	err := u.begin(ctx)
	if err == nil {
		err = u.addPart(ctx, data)
	}
	if err == nil {
		err = check(ctx)
	}
	if err == nil {
		if err = u.complete(ctx, options); onlyIfNew && hasStatus(err, http.StatusNotImplemented) {
			err = u.complete(ctx, minio.PutObjectOptions{})
		}
	}
	if err != nil {
		u.giveUp(ctx)
	}
	return err
}

// otherKeys lists a few keys in the output that are not this job's claim or scratch files.
func (c s3Committer) otherKeys(ctx context.Context) ([]string, error) {
	keys, err := c.keys(ctx, c.dir, 1000)
	return slices.DeleteFunc(keys, func(key string) bool {
		return key == c.key(claimName) || strings.HasPrefix(key, prefixOf(jobDir(c.dir, c.job)))
	}), err
}

func (c s3Committer) checkFree(ctx context.Context) error {
	if owner, err := c.owner(ctx); err != nil || owner != "" {
		return cmp.Or(err, fmt.Errorf("%w, and holds the unfinished output of %q", ErrOutputExists, owner))
	}
	keys, err := c.otherKeys(ctx)
	if err != nil || len(keys) > 0 {
		return cmp.Or(err, ErrOutputExists)
	}
	if info, err := c.stat(ctx, c.dir); err != nil || info.IsDir {
		return ignoreMissing(err)
	}
	return ErrOutputExists
}

func (c s3Committer) setup(ctx context.Context) error {
	if err := c.claim(ctx); err != nil {
		return err
	}
	return c.confirmEncrypted(ctx, c.key(claimName))
}

func (c s3Committer) claim(ctx context.Context) (err error) {
	for range maxRaces {
		if err = c.checkFree(ctx); err == nil {
			err = c.fencedWrite(ctx, c.key(claimName), []byte(c.job), true, c.checkFree)
		}
		// Whatever the write said, the claim that stands decides.
		if open := c.checkOpen(ctx); !errors.Is(open, ErrOutputClosed) {
			return open
		}
		if err != nil && !hasStatus(err, http.StatusNotFound, http.StatusPreconditionFailed) {
			return err
		}
	}
	return cmp.Or(err, ErrOutputExists)
}

func (c s3Committer) create(ctx context.Context, work string, file *pendingFile) (Writer, error) {
	w := &s3Writer{ctx: ctx, upload: upload{s3Store: c.s3Store, key: c.key(file.Name), writer: work}, pending: true}
	if err := w.upload.begin(ctx); err != nil {
		return nil, err
	}
	file.Upload = w.upload.id
	return w, nil
}

func (c s3Committer) discard(ctx context.Context, _ string, files []*pendingFile) {
	_ = inParallel(ctx, files, func(ctx context.Context, file *pendingFile) error { return c.uploadOf(file).abort(ctx) })
}

func (c s3Committer) uploadOf(file *pendingFile) *upload {
	return &upload{s3Store: c.s3Store, key: c.key(file.Name), id: file.Upload, writer: file.work}
}

func (c s3Committer) writeScratch(ctx context.Context, p Path, data []byte) error {
	err := c.fencedWrite(ctx, keyOf(p), data, false, c.checkOpen)
	if errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(c.checkOpen(ctx), fmt.Errorf("the upload of %s was aborted, or the server lost it: %w", p.Base(), err))
	}
	return err
}

func (c s3Committer) commit(ctx context.Context, load func() (publication, error)) error {
	if err := c.publish(ctx, load); err != nil {
		// Another run may have got further.
		if _, committed, _ := c.state(ctx); !committed {
			return err
		}
	}
	if err := c.sweep(ctx, nil); err != nil {
		return err
	}
	return c.release(ctx)
}

func (c s3Committer) publish(ctx context.Context, load func() (publication, error)) error {
	if err := c.checkOpen(ctx); err != nil {
		return err
	}
	pub, err := load()
	if err != nil {
		return err
	}
	if err := inParallel(ctx, pub.files, c.publishFile); err != nil {
		return err
	}
	// What a repeat of the commit needs, and another run's _SUCCESS, wait for the second sweep.
	spare := map[string]bool{c.key(successName): true}
	for p := range pub.manifests {
		spare[keyOf(p)] = true
	}
	if err := c.sweep(ctx, spare); err != nil {
		return err
	}
	return c.fencedWrite(ctx, c.key(successName), nil, false, c.checkOpen)
}

func (c s3Committer) publishFile(ctx context.Context, file *pendingFile) (err error) {
	u := c.uploadOf(file)
	for range maxRaces {
		var size int64
		if size, err = u.loadParts(ctx); err == nil && size != file.Size {
			err = fs.ErrNotExist
		}
		if err == nil {
			if err = u.complete(ctx, minio.PutObjectOptions{}); err == nil {
				return nil
			}
		}
		if done, headErr := u.isComplete(ctx); done || headErr != nil {
			return headErr
		}
		if !hasStatus(err, http.StatusBadRequest, http.StatusConflict) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return lostFileError(file)
	}
	return err
}

func (c s3Committer) isForeign(ctx context.Context, file *pendingFile) bool {
	object, err := c.head(ctx, c.key(file.Name))
	mark := writerOf(object)
	return err == nil && (object.Size != file.Size || mark != "" && mark != writerMark(file.work))
}

// sweep aborts the output's uploads and deletes the job's scratch files, but for the keys in spare.
func (c s3Committer) sweep(ctx context.Context, spare map[string]bool) error {
	uploads, err := c.uploads(ctx)
	if err != nil {
		return err
	}
	if uploads, err = c.withoutNestedJobs(ctx, uploads); err != nil {
		return err
	}
	// Checked after the listing, so that a paused sweep leaves the uploads of a later job alone.
	if owner, err := c.owner(ctx); err != nil || owner != c.job {
		return err
	}
	uploads = slices.DeleteFunc(uploads, func(u *upload) bool { return spare[u.key] })
	if err := inParallel(ctx, uploads, func(ctx context.Context, u *upload) error { return u.abort(ctx) }); err != nil {
		return err
	}
	keys, err := c.keys(ctx, jobDir(c.dir, c.job), 0)
	if err != nil {
		return err
	}
	// The folder is named even when it seems empty, since a crash may have left just that.
	keys = append(keys, prefixOf(jobDir(c.dir, c.job)))
	return c.deleteKeys(ctx, c.dir.Join(temporaryName), slices.DeleteFunc(keys, func(key string) bool { return spare[key] }))
}

// withoutNestedJobs leaves out the uploads of other jobs whose output lies inside this one's.
// A job makes its claim before any other upload, and drops it after the last.
func (c s3Committer) withoutNestedJobs(ctx context.Context, uploads []*upload) ([]*upload, error) {
	claimed := map[Path]*atomic.Bool{}
	for _, u := range uploads {
		for _, dir := range c.foldersAbove(u.key) {
			claimed[dir] = new(atomic.Bool)
		}
	}
	err := inParallel(ctx, slices.Collect(maps.Keys(claimed)), func(ctx context.Context, dir Path) error {
		owner, err := s3Committer{s3Store: c.s3Store, dir: dir}.owner(ctx)
		claimed[dir].Store(owner != "")
		return err
	})
	return slices.DeleteFunc(uploads, func(u *upload) bool {
		return slices.ContainsFunc(c.foldersAbove(u.key), func(dir Path) bool { return claimed[dir].Load() })
	}), err
}

// foldersAbove lists the folders between the output and a key in it, down to any for scratch files.
func (c s3Committer) foldersAbove(key string) (folders []Path) {
	names := strings.Split(strings.TrimPrefix(key, prefixOf(c.dir)), "/")
	for depth := 1; depth < len(names) && names[depth-1] != temporaryName; depth++ {
		folders = append(folders, c.dir.Join(names[:depth]...))
	}
	return folders
}

// uploads lists the unfinished uploads in the output. MinIO matches a prefix only as a whole key,
// which a probe reveals; it is then asked for the whole bucket, and for the fenced keys by name.
func (c s3Committer) uploads(ctx context.Context) ([]*upload, error) {
	probe := upload{s3Store: c.s3Store, key: c.key(claimName)}
	if err := probe.begin(ctx); err != nil {
		return nil, err
	}
	defer probe.giveUp(ctx)
	uploads, err := c.listUploads(ctx, c.dir, prefixOf(c.dir))
	if err != nil || slices.ContainsFunc(uploads, func(u *upload) bool { return u.id == probe.id }) {
		return uploads, err
	}
	for _, prefix := range []string{"", c.key(claimName), c.key(successName)} {
		more, err := c.listUploads(ctx, c.dir, prefix)
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return nil, err
		}
		uploads = append(uploads, more...)
	}
	return uploads, nil
}

// listUploads gives those with a prefix that lie in a folder.
func (s *s3Store) listUploads(ctx context.Context, dir Path, prefix string) (uploads []*upload, err error) {
	for page := (minio.ListMultipartUploadsResult{IsTruncated: true}); page.IsTruncated; {
		afterKey, afterID := page.NextKeyMarker, page.NextUploadIDMarker
		err := s.do(ctx, func() (err error) {
			page, err = s.core.ListMultipartUploads(ctx, s.bucket, prefix, afterKey, afterID, "", 1000)
			return err
		})
		if err != nil {
			return nil, ignoreMissing(err)
		}
		if page.IsTruncated && page.NextKeyMarker == afterKey && page.NextUploadIDMarker == afterID {
			return nil, errors.New("the server's list of uploads does not advance")
		}
		for _, u := range page.Uploads {
			if strings.HasPrefix(u.Key, prefixOf(dir)) {
				uploads = append(uploads, &upload{s3Store: s, key: u.Key, id: u.UploadID, begun: u.Initiated})
			}
		}
	}
	return uploads, nil
}

func (c s3Committer) release(ctx context.Context) error {
	if owner, err := c.owner(ctx); err != nil || owner != c.job {
		return err
	}
	return c.deleteKey(ctx, c.key(claimName))
}

func (c s3Committer) abort(ctx context.Context) error {
	ours, committed, err := c.state(ctx)
	if err != nil || !ours {
		return err
	}
	if err := c.sweep(ctx, nil); err != nil {
		return err
	}
	// After half a commit the claim stays, so that the job can still run again.
	if keys, err := c.otherKeys(ctx); err != nil || len(keys) > 0 && !committed {
		return err
	}
	if err := c.release(ctx); err != nil || committed {
		return err
	}
	return c.deleteKey(ctx, prefixOf(c.dir))
}
