package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/control/backup"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/model/describe"
)

func (a *app) clusterBackupCommand() *cobra.Command {
	var stale, overwrite bool
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the state and the jobs' files to one checksummed file, while the cluster works",
		Long: `Save the state and the jobs' files to one checksummed file, while the cluster works.

The file holds all that was acknowledged before the call, and gets its name only once it
is whole and verified. With - for FILE it goes to stdout. It does not hold the servers'
credentials, which a restore needs too, nor tasks' logs.`,
		Example: "  jobtracker cluster backup tracker.tar\n  jobtracker cluster backup - | zstd > tracker.tar.zst",
		Args:    arguments(1, 1),
	}
	command.Flags().BoolVar(&stale, "stale", false, "save whatever one server has, which needs no quorum")
	command.Flags().BoolVar(&overwrite, "overwrite", false, "replace FILE if it exists")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) error {
		path, request := args[0], &api.BackupRequest{Stale: stale}
		if path == "-" {
			if terminal.IsTerminal(a.stdout) {
				return usageError("a backup is not text; name a file, or send stdout to one")
			}
			contents, err := a.download(ctx, c, request, a.stdout)
			return cmp.Or(err, lostFiles(contents))
		}
		if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a plain file; name one, or use - for stdout", path)
		} else if err == nil && !overwrite {
			return fmt.Errorf("%s exists; choose another name, or pass --overwrite", path)
		}
		file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
		if err != nil {
			return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
		}
		defer func() { _ = file.Cleanup() }() // a backup that fails has an error of its own
		contents, err := a.download(ctx, c, request, file)
		if err != nil {
			return err
		}
		if err := cmp.Or(file.CloseAtomicallyReplace(), datadir.SyncDir(filepath.Dir(path))); err != nil {
			return err
		}
		return a.describeBackup(path, contents)
	})
}

// download checks a backup as it passes.
func (a *app) download(ctx context.Context, c *client.Client, request *api.BackupRequest, to io.Writer) (*backup.Contents, error) {
	reader, writer := io.Pipe()
	received := make(chan error, 1)
	go func() {
		err := c.Backup(ctx, request, io.MultiWriter(to, writer), func(done, total int64) { a.showBytes("saving", done, total) })
		writer.CloseWithError(err)
		received <- err
	}()
	contents, err := backup.Read(bufio.NewReaderSize(reader, 256<<10), nil)
	reader.CloseWithError(err)
	return contents, cmp.Or(<-received, err)
}

func (a *app) showBytes(label string, done, total int64) {
	a.progress.Show(terminal.Step{Label: label, Done: float64(done), Total: float64(total), Detail: units.Bytes(done), Rate: byteRate})
}

func (a *app) clusterVerifyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "verify FILE",
		Short:   "Check that a backup is whole and can be restored, and say what it holds",
		Example: "  jobtracker cluster verify tracker.tar\n  zstdcat tracker.tar.zst | jobtracker cluster verify -",
		Args:    arguments(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			return a.readBackup(command.Context(), args[0], "checking", func(archive io.Reader) error {
				contents, err := backup.Read(archive, nil)
				if err != nil {
					return err
				}
				return a.describeBackup(args[0], contents)
			})
		},
	}
	a.jsonFlag(command.Flags())
	return command
}

// readBackup opens a file, or stdin for "-", and shows how far use has read it.
func (a *app) readBackup(ctx context.Context, path, label string, use func(io.Reader) error) error {
	source := &meteredReader{ctx: ctx, Reader: a.stdin}
	var total int64
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil {
			total = info.Size()
		}
		source.Reader = file
	}
	source.report = func(done int64) { a.showBytes(label, done, total) }
	if err := use(bufio.NewReaderSize(source, 256<<10)); err != nil {
		// A read that failed says nothing of the backup.
		return cmp.Or(source.err, err)
	}
	return nil
}

type meteredReader struct {
	io.Reader
	ctx    context.Context
	done   int64
	err    error
	report func(done int64)
}

func (r *meteredReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err = cmp.Or(r.ctx.Err(), err); !errors.Is(err, io.EOF) {
		r.err = err
	}
	r.done += int64(n)
	r.report(r.done)
	return n, err
}

func (a *app) describeBackup(path string, contents *backup.Contents) error {
	view, manifest := contents.State.View(), contents.Manifest
	unfinished := view.JobsInState(api.Job_PREP) + view.JobsInState(api.Job_RUNNING)
	jobs := unfinished + view.JobsInState(api.Job_SUCCEEDED) + view.JobsInState(api.Job_FAILED) + view.JobsInState(api.Job_KILLED)
	return cmp.Or(a.result(object{
		{"file", path}, {"cluster_id", manifest.ClusterID}, {"server", manifest.Server}, {"version", manifest.Version}, {"create_time", manifest.Taken},
		{"cluster_version", view.Meta().ClusterVersion}, {"index", view.Meta().Index}, {"jobs", jobs}, {"unfinished_jobs", unfinished},
		{"files", contents.Files}, {"file_bytes", contents.FileBytes}, {"lost_files", orEmpty(slices.Sorted(maps.Keys(contents.LostFiles)))},
	}, "%s is a sound backup of cluster %s as of %s: %s (%d unfinished) and %s (%s)", path, manifest.ClusterID, manifest.Taken.Format(time.RFC3339),
		describe.Plural(jobs, "job"), unfinished, describe.Plural(contents.Files, "staged file"), units.Bytes(contents.FileBytes)), lostFiles(contents))
}

func lostFiles(contents *backup.Contents) error {
	if contents == nil || len(contents.LostFiles) == 0 {
		return nil
	}
	return fmt.Errorf("the backup can be restored, but lacks %s that no server could supply; bring back the servers that are down, and take another", describe.Plural(len(contents.LostFiles), "staged file"))
}

func orEmpty[T any](list []T) []T { return append([]T{}, list...) }
