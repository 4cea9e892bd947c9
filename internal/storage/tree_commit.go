package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
)

// claimName is the hidden file that says whose an output folder is when _temporary cannot.
const claimName = "_CLAIM"

// treeCommitter commits by renaming. The folder _temporary/JOB is both the job's claim and its
// fence: everything starts inside it, and nothing but a set-up on a missing output can make it.
type treeCommitter struct {
	tree
	dir Path
	job string
}

func (t treeStore) committer(dir Path, job string) committer {
	return treeCommitter{tree: t.tree, dir: dir, job: job}
}

func (t treeCommitter) jobDir() Path { return jobDir(t.dir, t.job) }

// beside is a hidden name of this job's next to the output folder.
func (t treeCommitter) beside(purpose string) Path {
	return t.dir.Dir().Join("." + t.job + "." + hashOf([]byte(t.dir.Base()))[:8] + "." + purpose)
}

// publishedMark is a file that exists from the moment that all files are published, and is then renamed to _SUCCESS.
func (t treeCommitter) publishedMark() Path { return t.dir.Join(claimName + "." + t.job) }

func (t treeCommitter) exists(ctx context.Context, p Path) (bool, error) {
	_, err := t.stat(ctx, p)
	return err == nil, ignoreMissing(err)
}

// setup builds the folder under another name and renames it, so that it never exists unclaimed.
func (t treeCommitter) setup(ctx context.Context) error {
	draft := t.beside("setup")
	taken, err := t.exists(ctx, t.dir)
	if err != nil {
		return err
	}
	if !taken {
		if err = t.mkdirAll(ctx, jobDir(draft, t.job)); err == nil {
			err = t.rename(ctx, draft, t.dir)
		}
		if err == nil {
			return nil
		}
		taken, _ = t.exists(ctx, t.dir)
		if !taken {
			return err
		}
	}
	t.removeDraft(ctx)
	if ours, err := t.exists(ctx, t.jobDir()); ours || err != nil {
		return err
	}
	if others, _ := t.list(ctx, t.dir.Join(temporaryName)); len(others) > 0 {
		return fmt.Errorf("%w, and holds the unfinished output of %q", ErrOutputExists, others[0].Path.Base())
	}
	return ErrOutputExists
}

func (t treeCommitter) removeDraft(ctx context.Context) {
	draft := t.beside("setup")
	for _, p := range []Path{jobDir(draft, t.job), draft.Join(temporaryName), draft} {
		_ = t.remove(ctx, p)
	}
}

func closedIfMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return ErrOutputClosed
	}
	return err
}

func (t treeCommitter) checkOpen(ctx context.Context) error {
	_, err := t.stat(ctx, t.jobDir())
	return closedIfMissing(err)
}

// mkdirsUnder makes the folders above the relative path name, but never base itself.
func (t treeCommitter) mkdirsUnder(ctx context.Context, base Path, name string) error {
	names := strings.Split(name, "/")
	for _, name := range names[:len(names)-1] {
		base = base.Join(name)
		if err := t.mkdir(ctx, base); err != nil {
			return err
		}
	}
	return nil
}

func (t treeCommitter) create(ctx context.Context, work string, file *pendingFile) (Writer, error) {
	if err := t.mkdirsUnder(ctx, t.jobDir(), work+"/"+file.Name); err != nil {
		return nil, closedIfMissing(err)
	}
	w, err := t.createNew(ctx, t.jobDir().Join(work, file.Name))
	return w, closedIfMissing(err)
}

func (t treeCommitter) discard(ctx context.Context, work string, _ []*pendingFile) {
	_ = t.removeAll(ctx, t.jobDir().Join(work))
}

func (t treeCommitter) writeScratch(ctx context.Context, p Path, data []byte) error {
	draft := t.jobDir().Join(randomToken())
	w, err := t.createNew(ctx, draft)
	if err == nil {
		err = fill(w, bytes.NewReader(data))
	}
	if err == nil {
		err = t.rename(ctx, draft, p)
	}
	return closedIfMissing(err)
}

func (t treeCommitter) commit(ctx context.Context, load func() (publication, error)) error {
	if err := t.publish(ctx, load); err != nil {
		// Another run may be further on. Its mark is looked for first, since it turns into _SUCCESS.
		if published, _ := t.exists(ctx, t.publishedMark()); !published {
			return t.unlessCommitted(ctx, err)
		}
	}
	if err := t.removeJobDir(ctx, t.jobDir()); err != nil {
		return err
	}
	if err := t.removeEmpty(ctx, t.dir.Join(temporaryName)); err != nil {
		return err
	}
	t.removeDraft(ctx)
	if err := t.rename(ctx, t.publishedMark(), t.dir.Join(successName)); err != nil {
		return t.unlessCommitted(ctx, err)
	}
	return t.syncCommitted()
}

func (t treeCommitter) unlessCommitted(ctx context.Context, err error) error {
	if done, _ := t.exists(ctx, t.dir.Join(successName)); !done {
		return err
	}
	// A _SUCCESS beside an open job folder was put there by somebody else.
	if !errors.Is(t.checkOpen(ctx), ErrOutputClosed) {
		return err
	}
	return t.syncCommitted()
}

func (t treeCommitter) syncCommitted() error {
	return errors.Join(t.syncDir(t.dir), t.syncDir(t.dir.Dir()))
}

// publish moves the winners' files into place, then marks the output as published.
func (t treeCommitter) publish(ctx context.Context, load func() (publication, error)) error {
	if err := t.checkOpen(ctx); err != nil {
		return err
	}
	pub, err := load()
	if err != nil {
		return err
	}
	changed := map[Path]bool{t.dir: true}
	for _, file := range pub.files {
		if err := t.publishFile(ctx, file); err != nil {
			return err
		}
		for dir := t.dir.Join(file.Name).Dir(); !changed[dir]; dir = dir.Dir() {
			changed[dir] = true
		}
	}
	for dir := range changed {
		if err := t.syncDir(dir); err != nil {
			return err
		}
	}
	return t.writeScratch(ctx, t.publishedMark(), nil)
}

func (t treeCommitter) publishFile(ctx context.Context, file *pendingFile) error {
	if err := t.mkdirsUnder(ctx, t.dir, file.Name); err != nil {
		return err
	}
	target := t.dir.Join(file.Name)
	// A missing source was moved by another run, if the target bears that out.
	if err := t.rename(ctx, t.jobDir().Join(file.work, file.Name), target); ignoreMissing(err) != nil {
		return err
	}
	info, err := t.stat(ctx, target)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size != file.Size {
		return lostFileError(file)
	}
	return err
}

func (t treeCommitter) isForeign(ctx context.Context, file *pendingFile) bool {
	info, err := t.stat(ctx, t.dir.Join(file.Name))
	return err == nil && info.Size != file.Size
}

// removeJobDir tries again when a losing attempt adds a file meanwhile.
func (t treeCommitter) removeJobDir(ctx context.Context, dir Path) (err error) {
	for range 100 {
		if err = t.removeAll(ctx, dir); !errors.Is(err, fs.ErrExist) {
			break
		}
	}
	return err
}

// removeEmpty removes a folder unless it is missing or has something in it.
func (t treeCommitter) removeEmpty(ctx context.Context, dir Path) error {
	if err := t.remove(ctx, dir); !errors.Is(err, fs.ErrExist) {
		return ignoreMissing(err)
	}
	return nil
}

// abort first moves the job's folder out of the output. That stops attempts at once, and shows
// a repeat after a crash that the empty output folder is this job's to remove.
func (t treeCommitter) abort(ctx context.Context) error {
	t.removeDraft(ctx)
	entries, err := t.list(ctx, t.dir)
	if ignoreMissing(err) != nil {
		return err
	}
	if len(entries) > 1 {
		return t.emptyJobDir(ctx)
	}
	trash := t.beside("abort")
	if err = t.checkOpen(ctx); err == nil {
		err = t.rename(ctx, t.jobDir(), trash)
	}
	if errors.Is(err, fs.ErrExist) { // left by the abort of an earlier run of the job
		if err = t.removeJobDir(ctx, trash); err == nil {
			err = t.rename(ctx, t.jobDir(), trash)
		}
	}
	if ours, statErr := t.exists(ctx, trash); !ours || ignoreMissing(err) != nil {
		return errors.Join(ignoreMissing(err), statErr)
	}
	for _, dir := range []Path{t.dir.Join(temporaryName), t.dir} {
		if err := t.removeEmpty(ctx, dir); err != nil {
			return err
		}
	}
	return t.removeJobDir(ctx, trash)
}

// emptyJobDir keeps the claim on a folder that cannot be removed, such as after half a commit,
// so that the job can still run again.
func (t treeCommitter) emptyJobDir(ctx context.Context) error {
	entries, err := t.list(ctx, t.jobDir())
	for _, entry := range entries {
		err = errors.Join(err, t.removeJobDir(ctx, entry.Path))
	}
	return ignoreMissing(err)
}
