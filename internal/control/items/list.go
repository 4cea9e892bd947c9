package items

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/resultfile"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/workflow"
	"example.com/jobtracker/internal/storage/bundle"
	"example.com/jobtracker/internal/store"
)

// list is the output that an array takes its items from.
type list struct {
	stored    *store.Reader
	attempt   fsm.AttemptKey
	attemptID string
	file      *api.ResultFile
	// readErr tells a failure of the store from a fault in the list.
	readErr error
}

func findList(ctx context.Context, leader *store.Leader, view *fsm.View, job *statepb.Job) (*list, error) {
	name, path, _ := workflow.SplitInput(job.Profile.Spec.Array.Input)
	source, missing := view.FindJob(fsm.JobID(view.WorkflowOrSelf(job)).String()+"/"+name, "")
	if missing != nil {
		return nil, problem{errors.New(missing.Message)}
	}
	stored := leader.Read(view, source)
	outputs, err := stored.Outputs(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	file, err := workflow.FindItems(outputs, name, path)
	if err != nil {
		return nil, problem{err}
	}
	attempt, _ := view.FindAttempt(outputs.AttemptId)
	return &list{stored: stored, attempt: attempt, attemptID: outputs.AttemptId, file: file}, nil
}

// ReadResults gives the one part that a resultfile.Reader asks for.
func (l *list) ReadResults(ctx context.Context, r *api.ReadResultsRequest) (*api.ReadResultsResponse, error) {
	data, err := l.stored.Content(ctx, l.attempt, r.Parts[0].Position, int(r.Parts[0].SizeBytes))
	l.readErr = err
	return &api.ReadResultsResponse{Parts: [][]byte{data}}, err
}

func (l *list) copyItems(ctx context.Context, w io.Writer) (int64, error) {
	buffered := bufio.NewWriterSize(w, 64<<10)
	count, err := bundle.CopyItems(buffered, resultfile.NewReader(ctx, l, "", l.attemptID, l.file))
	switch {
	case l.readErr != nil && !errors.Is(l.readErr, store.ErrNoSuchContent):
		return 0, l.readErr
	case err != nil:
		return 0, problem{cmp.Or(l.readErr, err)}
	}
	return count, buffered.Flush()
}

func (l *list) stage(ctx context.Context, leader *store.Leader, user string, object store.Object) error {
	content, to := io.Pipe()
	var copying sync.WaitGroup
	copying.Go(func() {
		_, err := l.copyItems(ctx, to)
		to.CloseWithError(err)
	})
	defer copying.Wait()
	defer content.Close()
	return leader.Stage(ctx, user, object, content)
}
