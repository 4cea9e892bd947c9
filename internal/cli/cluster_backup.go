package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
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
	var include string
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the state and the store to one checksummed file, while the cluster works",
		Long: `Save the state and the store to one checksummed file, while the cluster works.

The file holds all that was acknowledged before the call, and gets its name only once it
is whole and verified. With - for FILE it goes to stdout. It does not hold the servers'
credentials, which a restore needs too.

--include says how much of the store it holds:
  disks  all that lies on the servers' disks: shipped files, logs and results
  all    also what lies under --store
  files  only the shipped files on those disks, so a restore loses logs and results`,
		Example: "  jobtracker cluster backup tracker.tar\n  jobtracker cluster backup --include all - | zstd > tracker.tar.zst",
		Args:    arguments(1, 1),
	}
	command.Flags().StringVar(&include, "include", string(backup.Disks), "the `PART` of the store to hold: disks, all or files")
	command.Flags().BoolVar(&stale, "stale", false, "save whatever one server has, which needs no quorum")
	command.Flags().BoolVar(&overwrite, "overwrite", false, "replace FILE if it exists")
	return a.clientCommand(command, func(ctx context.Context, c *client.Client, args []string) error {
		part, known := api.BackupRequest_Include_value[strings.ToUpper(include)]
		if !known {
			return usageError("--include is disks, all or files, not %q", include)
		}
		path, request := args[0], &api.BackupRequest{Stale: stale, Include: api.BackupRequest_Include(part)}
		if path == "-" {
			if terminal.IsTerminal(a.stdout) {
				return usageError("a backup is not text; name a file, or send stdout to one")
			}
			contents, err := a.download(ctx, c, request, a.stdout)
			if err != nil {
				return err
			}
			return a.warnOfGaps(contents)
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
	held := contents.Store.Held
	err := a.result(object{
		{"file", path}, {"cluster_id", manifest.ClusterID}, {"server", manifest.Server}, {"version", manifest.Version}, {"create_time", manifest.Taken},
		{"cluster_version", view.Meta().ClusterVersion}, {"index", view.Meta().Index}, {"jobs", jobs}, {"unfinished_jobs", unfinished},
		{"files", held.Shipped.Files}, {"file_bytes", held.Shipped.Bytes}, {"lost_files", orEmpty(contents.LostFiles)},
		{"include", manifest.Include}, {"store", contents.Store},
	}, "%s is a sound backup of cluster %s as of %s: %s (%d unfinished) and %s", path, manifest.ClusterID, manifest.Taken.Format(time.RFC3339),
		describe.Plural(jobs, "job"), unfinished, describeHolding(contents.Store))
	return cmp.Or(err, a.warnOfGaps(contents))
}

func describeHolding(inventory backup.Inventory) string {
	held := describeTally(inventory.Held)
	switch {
	case inventory.UnderStore.Sum().Files+inventory.LeftOut.Sum().Files == 0:
		return fmt.Sprintf("all of the store (%s)", cmp.Or(held, "it is empty"))
	case held == "":
		return "none of the store"
	}
	return fmt.Sprintf("a part of the store (%s)", held)
}

// describeTally is empty if it counts no file.
func describeTally(tally backup.Tally) string {
	var parts []string
	if tally.Shipped.Files > 0 {
		parts = append(parts, fmt.Sprintf("%s of %s", describe.Plural(tally.Shipped.Files, "shipped file"), units.Bytes(tally.Shipped.Bytes)))
	}
	add := func(kind string, count backup.Count) {
		// Segments that are open may have no known size.
		if count.Files > 0 {
			parts = append(parts, cmp.Or(unlessZero("%s of ", size(count.Bytes)), "the newest ")+kind)
		}
	}
	add("logs", tally.Logs)
	add("results", tally.Results)
	add("standard input", tally.Input)
	return strings.Join(parts, ", ")
}

// warnOfGaps says on stderr what a backup leaves out, and fails if it lacks what it was to hold.
func (a *app) warnOfGaps(contents *backup.Contents) error {
	a.progress.Clear()
	warn := func(format string, args ...any) {
		fmt.Fprintln(a.stderr, terminal.For(a.stderr).Paint(terminal.Yellow, "jobtracker: warning: "+terminal.Line(fmt.Sprintf(format, args...))))
	}
	inventory, include := contents.Store, contents.Manifest.Include
	if elsewhere := describeTally(inventory.UnderStore); elsewhere != "" && include != backup.All {
		warn("the backup leaves out what lies under %s: %s. A restore finds only what the cluster has not deleted or merged there since; --include all holds it too",
			strings.Join(inventory.Places, " and "), elsewhere)
	}
	if leftOut := describeTally(inventory.LeftOut); leftOut != "" {
		warn("the backup leaves out %s, which a restore would lose", leftOut)
	}
	if len(contents.LostFiles) == 0 {
		return nil
	}
	return fmt.Errorf("the backup can be restored, but lacks %s of the store that no server could supply; mend what `jobtracker status` shows, and take another", describe.Plural(len(contents.LostFiles), "file"))
}

func orEmpty[T any](list []T) []T { return append([]T{}, list...) }
