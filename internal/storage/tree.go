package storage

import (
	"context"
	"crypto/rand"
)

// tree is a file system with real folders and an atomic rename: the local one, or HDFS. Its rename replaces
// a file, but never a folder with something in it. Only mkdirAll makes missing parents, which is what keeps
// late attempts out of a finished output.
type tree interface {
	backend
	// createNew writes in place a file that must not exist.
	createNew(ctx context.Context, p Path) (Writer, error)
	// mkdir accepts a folder that exists.
	mkdir(ctx context.Context, dir Path) error
	// syncDir makes a folder's entries durable.
	syncDir(dir Path) error
}

// treeStore is what all trees do alike.
type treeStore struct{ tree }

const draftPrefix = "._COPYING_"

func randomToken() string { return rand.Text()[:12] }

func (t treeStore) create(ctx context.Context, p Path) (Writer, error) {
	if err := t.mkdirAll(ctx, p.Dir()); err != nil {
		return nil, err
	}
	draft := p.Dir().Join(draftPrefix + randomToken())
	w, err := t.createNew(ctx, draft)
	if err != nil {
		return nil, err
	}
	return &draftWriter{Writer: w, ctx: ctx, tree: t, draft: draft, final: p}, nil
}

// draftWriter writes under a hidden name and renames at Close.
type draftWriter struct {
	Writer
	ctx          context.Context
	tree         tree
	draft, final Path
	ended        bool
}

func (w *draftWriter) Close() error {
	defer w.Discard()
	if err := w.Writer.Close(); err != nil {
		return err
	}
	if err := w.tree.rename(w.ctx, w.draft, w.final); err != nil {
		return err
	}
	w.ended = true
	return w.tree.syncDir(w.final.Dir())
}

func (w *draftWriter) Discard() {
	if w.ended {
		return
	}
	w.ended = true
	w.Writer.Discard()
	ctx, cancel := cleanupContext(w.ctx)
	defer cancel()
	_ = w.tree.remove(ctx, w.draft)
}
