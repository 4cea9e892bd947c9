package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client/fetch"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/cli/jobfile"
	"example.com/jobtracker/internal/cli/localrun"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/pattern"
)

func (a *app) jobFetchCommand() *cobra.Command {
	var (
		request fetch.Request
		tasks   []string
		list    bool
	)
	command := &cobra.Command{
		Use:   "fetch JOB",
		Short: "Bring back the files that a job's tasks have left",
		Long: `Bring back the files that a job's succeeded tasks have left: a command's into DIR, an array's into DIR/INDEX/, and a workflow's into DIR/STEP/.
It checks sums, keeps modes, skips files that are there already, and resumes if it is run again.
If anything is missing, it fetches the rest and says what, and the status is not 0.
With no servers configured, it fetches what the local runner has kept.`,
		Example: `  jobtracker job fetch last --to results
  jobtracker job fetch 42 --task 1-10 --file '**/*.csv'
  jobtracker job fetch 42 --list`,
		Args:              arguments(1, 1),
		ValidArgsFunction: completeEach(a.completeWith(recentJobIDs)),
		SuggestFor:        []string{"download", "results", "outputs", "cp"},
	}
	flags := command.Flags()
	flags.StringVar(&request.Dir, "to", "", "the folder `DIR` to fetch into (default: one named by the job's ID)")
	flags.StringArrayVar(&tasks, "task", nil, "only the tasks with these `INDEXES`: 7, 1-100, 1,5,9 or 0-100:10")
	flags.StringArrayVar(&request.Patterns, "file", nil, "only the files that match a `PATTERN`, or lie in a folder that does")
	flags.BoolVar(&request.Overwrite, "overwrite", false, "replace the files that differ")
	flags.BoolVar(&request.NoWait, "no-wait", false, "do not wait for files that are still on their way from their nodes")
	flags.BoolVar(&list, "list", false, "only list the files")
	refuseEmpty(flags, "to")
	command.MarkFlagsMutuallyExclusive("list", "to")
	command.MarkFlagsMutuallyExclusive("list", "overwrite")
	a.connectionFlags(flags)
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		request.Job = args[0]
		if len(tasks) > 0 {
			if request.Tasks, err = jobfile.ParseIndexes(strings.Join(tasks, ",")); err != nil {
				return usageError("--task: %w", err)
			}
		}
		if err := pattern.Check("file", request.Patterns); err != nil {
			return usageError("%w", err)
		}
		source, err := a.openResults(request.Job)
		if err != nil {
			return err
		}
		defer source.Close()
		if list {
			return a.listResults(command.Context(), source, request)
		}
		report, err := a.fetchResults(command.Context(), source, request)
		if report == nil {
			return err
		}
		return errors.Join(err, a.result(report, "%s", describeFetch(report)))
	}
	return command
}

// resultSource is a cluster, or what the local runner has kept of a job.
type resultSource interface {
	fetch.Source
	Close()
}

func (a *app) openResults(job string) (resultSource, error) {
	c, err := a.connect()
	if !errors.Is(err, errNoServers) {
		return c, err
	}
	kept, err := localrun.OpenKept(job)
	if err != nil {
		return nil, fmt.Errorf("%w\nFor a cluster's job: %w", err, errNoServers)
	}
	return kept, nil
}

// fetchResults returns a report unless the fetch broke off. Its error says what to do next.
func (a *app) fetchResults(ctx context.Context, source fetch.Source, request fetch.Request) (*fetch.Report, error) {
	var moved int64
	show := a.fetchProgress()
	request.Progress = func(progress fetch.Progress) {
		moved = progress.Bytes
		show(progress)
	}
	report, err := fetch.Job(ctx, source, request)
	if err != nil && !errors.Is(err, fetch.ErrIncomplete) {
		switch {
		case moved == 0:
			return nil, err
		case ctx.Err() != nil:
			return nil, withStatus(exitInterrupted, fmt.Errorf("interrupted; a fetch of %s into the same folder resumes", report.JobID))
		}
		return nil, fmt.Errorf("%w\nA fetch of %s into the same folder resumes", err, report.JobID)
	}
	a.noteSkipped(report)
	if report.Conflicts.Count > 0 {
		return report, fmt.Errorf("%w\nTo replace what is in %s, fetch %s with --overwrite; or choose another folder with --to", err, report.Dir, report.JobID)
	}
	// A script that names a folder expects one, even if the job has left nothing.
	if err == nil && request.Dir != "" {
		err = os.MkdirAll(request.Dir, 0o777)
	}
	return report, err
}

func (a *app) fetchProgress() func(fetch.Progress) {
	began := time.Now()
	var shownAt time.Time
	var notedPending, notedOther bool
	return func(progress fetch.Progress) {
		switch now := time.Now(); {
		case now.Sub(began) < terminal.QuietFor:
		case progress.PendingFiles > 0 && !notedPending:
			notedPending = true
			a.notef("waiting for %s still on the way from the nodes", describe.Plural(progress.PendingFiles, "file"))
		case progress.OtherFetch && !notedOther:
			notedOther = true
			a.notef("waiting for another fetch of %s into the same folder", progress.JobID)
		case progress.TotalBytes > 0 && now.Sub(shownAt) > 50*time.Millisecond:
			shownAt = now
			a.progress.Show(terminal.Step{
				Label: "fetching " + progress.JobID, Done: float64(progress.Bytes), Total: float64(progress.TotalBytes), Detail: units.Bytes(progress.TotalBytes), Rate: byteRate,
			})
		}
	}
}

func (a *app) noteSkipped(report *fetch.Report) {
	if report != nil && report.Skipped.Count > 0 {
		a.notef("%s: %s", describe.Skipped(report.Skipped.Count), report.Skipped)
	}
}

func describeFetch(report *fetch.Report) string {
	if report.Fetched == 0 && report.Identical == 0 {
		return "fetched no files of " + report.JobID
	}
	fetched := fmt.Sprintf("fetched %s (%s) into %s", describe.Plural(report.Fetched, "file"), units.Bytes(report.FetchedBytes), report.Dir)
	return joinPresent("; ", fetched, unlessZero("%d there already", report.Identical))
}

// listResults prints each file as it comes, so that a long list needs little memory.
func (a *app) listResults(ctx context.Context, source fetch.Source, request fetch.Request) error {
	out := bufio.NewWriter(a.stdout) // It keeps the first error for each later write.
	separator := "["
	request.Progress = a.fetchProgress()
	report, err := fetch.List(ctx, source, request, func(index int64, path string, file *api.ResultFile) error {
		if !a.json {
			_, err := fmt.Fprintln(out, terminal.Line(describeResult(path, file)))
			return err
		}
		fmt.Fprint(out, separator)
		separator = ","
		return writeJSONLine(out, slices.Concat(object{{"task", index}}, plain(file).(object), object{{"fetched_path", path}}))
	})
	if a.json && (err == nil || errors.Is(err, fetch.ErrIncomplete)) {
		fmt.Fprintln(out, strings.TrimSuffix(separator, ",")+"]")
	}
	err = errors.Join(err, out.Flush())
	a.noteSkipped(report)
	return err
}

func describeResult(path string, file *api.ResultFile) string {
	mode := fs.FileMode(file.Mode).Perm().String()[1:]
	switch file.Kind {
	case api.ResultFile_FOLDER:
		return fmt.Sprintf("d%s  %10s  %s/", mode, "", path)
	case api.ResultFile_LINK:
		return fmt.Sprintf("l%s  %10s  %s -> %s", mode, "", path, file.LinkTarget)
	}
	return fmt.Sprintf("-%s  %10s  %s", mode, units.Bytes(file.SizeBytes), path)
}
