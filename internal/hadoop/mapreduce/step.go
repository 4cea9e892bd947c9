package mapreduce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/hadoop/mapreduce/aggregate"
	"example.com/jobtracker/internal/hadoop/mapreduce/command"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/hadoop/mapreduce/record"
)

// prepare readies the folders and the environment of a map's or a reduce's commands.
func (a *attempt) prepare(ctx context.Context, stage conf.Stage, details map[string]string) error {
	if err := os.MkdirAll(a.sideDir(), 0o777); err != nil {
		return err
	}
	if !a.local {
		if err := a.fetchShipped(ctx); err != nil {
			return err
		}
	}
	details["mapreduce.job.id"] = a.JobID
	details["mapreduce.job.name"] = a.JobName
	details["mapreduce.job.user.name"], details["user.name"] = a.User, a.User
	details["mapreduce.task.id"] = TaskID(a.AttemptID)
	details["mapreduce.task.attempt.id"] = a.AttemptID
	details["mapreduce.task.partition"] = strconv.Itoa(a.Index)
	details["mapreduce.task.ismap"] = strconv.FormatBool(a.Stage == StageMap)
	details["mapreduce.task.output.dir"] = "file:" + a.sideDir()
	a.env = a.BaseEnv
	if a.env == nil {
		a.env = os.Environ()
	}
	a.env = slices.Concat(a.env, a.Storage.CommandEnv(), []string{"PWD=" + a.WorkDir})
	for _, variable := range stage.Env {
		a.env = append(a.env, a.expand(variable))
	}
	a.env = append(a.env, a.config.Environment(details)...)
	for name, value := range a.Env {
		a.env = append(a.env, name+"="+value)
	}
	return nil
}

// reference matches $NAME, ${NAME} and Hadoop's {{NAME}}. Any other $ is text, as in a password.
var reference = lazy.Regexp(`\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\}|\{\{[A-Za-z_]\w*\}\}`)

func (a *attempt) expand(text string) string {
	return reference().ReplaceAllStringFunc(text, func(match string) string { return a.getenv(strings.Trim(match, "${}")) })
}

func (a *attempt) getenv(name string) string {
	for _, variable := range slices.Backward(a.env) {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

// TaskID returns the ID of the task that an attempt is of.
func TaskID(attemptID string) string {
	return "task" + strings.TrimPrefix(attemptID[:max(strings.LastIndexByte(attemptID, '_'), 0)], "attempt")
}

// feed is the input of a step.
type feed struct {
	kinds record.Kinds
	pairs record.Source
	// lines, if set, is a faster way to write the pairs' values as lines.
	lines func(write func([]byte) error) error
	// muted drops what a command prints and counts, as Hadoop does for a reducer with no input.
	muted bool
}

// sink is where a step's output goes: a part file, or else emit.
type sink struct {
	part *record.Writer
	emit record.Emit
	// batch, if set, is a faster way to reach emit.
	batch record.EmitBatch
}

// runStep runs a mapper, combiner or reducer.
func (a *attempt) runStep(ctx context.Context, step conf.Step, in feed, out sink) error {
	if out.part != nil {
		out.emit = out.part.Write
	}
	switch {
	case step.Aggregate && step.Role == "combiner":
		return aggregate.Combine(in.pairs, out.emit)
	case step.Aggregate:
		return aggregate.Reduce(in.pairs, out.emit)
	case step.Command == "":
		return in.pairs(out.emit)
	}
	outcome, err := command.Run(ctx, command.Spec{
		Line: step.Command, Dir: a.WorkDir, Env: a.env, OwnGroup: a.local,
		Timeout: a.config.Timeout, Activity: &a.activity, IgnoreStatus: a.config.IgnoreExitStatus,
		Feed:  func(stdin io.Writer) error { return in.writeTo(stdin, step.In) },
		Drain: func(stdout io.Reader) error { return a.drain(stdout, step.Out, out, in.muted) },
		Log:   func(stderr io.Reader) error { return a.log.read(stderr, in.muted) },
	})
	switch {
	case errors.Is(err, command.ErrSilent):
		return fmt.Errorf("Task %s failed to report status for %g seconds. Killing! The %s %q: %w",
			a.AttemptID, a.config.Timeout.Seconds(), step.Role, step.Command, err)
	case err != nil:
		return fmt.Errorf("the %s %q: %w", step.Role, step.Command, err)
	case outcome.Status != 0 && !a.config.IgnoreExitStatus:
		return &ExitError{step.Role, step.Command, outcome.Status, outcome.Signal, outcome.Hint}
	case outcome.Status != 0:
		a.log.warn(warnIgnoredExit, 1)
	case outcome.Unread:
		a.log.warn(warnUnreadInput, 1)
	}
	if outcome.LeftRunning {
		a.log.warn(warnLeftRunning, 1)
	}
	return nil
}

func (in feed) writeTo(stdin io.Writer, format record.Format) error {
	writer := record.NewWriter(stdin, format, in.kinds)
	var err error
	if in.lines != nil && format.OmitKey {
		err = in.lines(writer.WriteRaw)
	} else {
		err = in.pairs(writer.Write)
	}
	return cmp.Or(err, writer.Close())
}

func (a *attempt) drain(stdout io.Reader, format record.Format, out sink, muted bool) (err error) {
	var loneCRs int64
	switch {
	case muted:
		var dropped int64
		dropped, err = io.Copy(io.Discard, stdout)
		a.log.warn(warnDroppedOutput, min(dropped, 1))
	case out.part != nil:
		loneCRs, err = record.Copy(out.part, stdout, format)
	case out.batch != nil:
		loneCRs, err = record.Read(stdout, format, out.batch)
	default:
		loneCRs, err = record.Read(stdout, format, out.emit.OneByOne)
	}
	a.log.warn(warnLoneCR, loneCRs)
	return err
}
