package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"
)

const (
	temporaryName = "_temporary"
	successName   = "_SUCCESS"
)

var (
	// ErrOutputExists means that the output folder is there already, or is another job's.
	ErrOutputExists = errors.New("the output folder already exists")
	// ErrOutputClosed means that the job's output was committed, aborted, removed or never set up,
	// or that this machine does not share it. It matches fs.ErrNotExist.
	ErrOutputClosed error = missingError("the output folder is not open for this job")
)

type missingError string

func (e missingError) Error() string      { return string(e) }
func (missingError) Is(target error) bool { return target == fs.ErrNotExist }

// committer is the commit protocol of one kind of store, for one job and output folder.
type committer interface {
	setup(ctx context.Context) error
	// checkOpen returns ErrOutputClosed unless attempts may write.
	checkOpen(ctx context.Context) error
	// create writes a file that stays out of sight until it is published, and notes in file what that needs.
	create(ctx context.Context, work string, file *pendingFile) (Writer, error)
	discard(ctx context.Context, work string, files []*pendingFile)
	// writeScratch writes a small file directly in the job's temporary folder, if that is still open.
	writeScratch(ctx context.Context, p Path, data []byte) error
	// commit calls load only while the scratch files are still there.
	commit(ctx context.Context, load func() (publication, error)) error
	// isForeign reports whether the file's name is taken by something that the attempt did not write.
	isForeign(ctx context.Context, file *pendingFile) bool
	abort(ctx context.Context) error
}

// Output is one job's output folder. Setup claims it, each Attempt writes out of sight and returns a receipt,
// and Commit publishes the files in the winners' receipts. Every method may be repeated after a crash, or run in two
// processes at once. A call that is paused until after the commit changes nothing published.
type Output struct {
	client *Client
	dir    Path
	job    string
}

// Output names the output folder of a job. It does no I/O.
func (c *Client) Output(dir Path, job string) *Output { return &Output{client: c, dir: dir, job: job} }

func jobDir(dir Path, job string) Path { return dir.Join(temporaryName, job) }

func (o *Output) do(op string, f func(committer) error) error {
	return o.client.do(op, o.dir, func(s store) error {
		if err := checkNames(o.job); err != nil {
			return err
		}
		return f(s.committer(o.dir, o.job))
	})
}

func checkNames(names ...string) error {
	for _, name := range names {
		if name == "" || name == "." || name == ".." || len(name) > 100 || strings.ContainsAny(name, "/\x00") {
			return fmt.Errorf("%q is not a plain name of at most 100 bytes", name)
		}
	}
	return nil
}

// Setup claims the folder. It returns ErrOutputExists unless the folder is new or already this job's.
func (o *Output) Setup(ctx context.Context) error {
	return o.do("set up", func(c committer) error {
		if o.dir.Name == "/" {
			return ErrOutputExists
		}
		if err := c.setup(ctx); err != nil {
			return err
		}
		return o.noteLeftovers(ctx, c)
	})
}

// ScratchPath is where an attempt's scratch file can be read, until the commit or abort.
func (o *Output) ScratchPath(attempt, name string) Path {
	return jobDir(o.dir, o.job).Join(attempt + "." + name)
}

// WriteScratch stores a small file, such as the list of splits, which is never published.
func (o *Output) WriteScratch(ctx context.Context, attempt, name string, data []byte) error {
	return o.do("write in", func(c committer) error {
		if err := checkNames(attempt, name); err != nil {
			return err
		}
		return c.writeScratch(ctx, o.ScratchPath(attempt, name), data)
	})
}

// Winner is the attempt whose output counts for a task.
type Winner struct {
	Attempt string
	Receipt []byte // from Attempt.Finish
}

// Commit publishes exactly the winners' files, removes the job's other files, and writes _SUCCESS.
// Every call for a job must give the same winners in the same order. Two files of one name
// must be the same.
func (o *Output) Commit(ctx context.Context, winners []Winner) error {
	return o.do("commit", func(c committer) error {
		load := func() (publication, error) { return o.readReceipts(ctx, winners) }
		loadAndCheck := func() (pub publication, err error) {
			if pub, err = load(); err == nil {
				err = o.checkLeftovers(ctx, pub)
			}
			return pub, err
		}
		if err := c.commit(ctx, loadAndCheck); err != nil {
			return err
		}
		// A repeat knows a finished commit by _SUCCESS alone, which a job that lost its claim must not take for its own.
		if pub, err := load(); err == nil && len(pub.files) > 0 && c.isForeign(ctx, pub.files[0]) {
			return fmt.Errorf("%w, and holds the output of another job", ErrOutputExists)
		}
		return nil
	})
}

// Abort removes the job's unpublished files, and the folder if nothing else is in it. The job may
// then start again from Setup. A folder that is committed, or is not this job's, is left alone.
func (o *Output) Abort(ctx context.Context) error {
	return o.do("abort", func(c committer) error { return c.abort(ctx) })
}

// cleanupContext lets clean-up run after ctx has ended, but not for long, since the caller has been asked to stop.
func cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
}
