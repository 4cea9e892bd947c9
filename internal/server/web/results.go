package web

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/describe"
	"example.com/jobtracker/internal/model/resultfile"
)

const (
	// resultRows is how many files a page shows.
	resultRows = 50
	// maxResultCalls bounds the search for those among tasks that have left nothing.
	maxResultCalls = 10
	lastIndex      = 1<<53 - 1
)

// resultsView is one page of a job's results. The query says where it begins: at "task", after "skip" of that one's rows.
type resultsView struct {
	Summary, Skipped, Notice string
	Rows                     []resultRow
	// From is the first task that was asked for.
	From        string
	First, Next string
}

// resultRow is a file, or else a note on what a task lacks.
type resultRow struct {
	Task int64
	*api.ResultFile
	Permissions, URL, Note string
}

// resultsOf returns nil for a job that has left nothing.
func (v *visit) resultsOf(job *api.Job, mayRead bool) *resultsView {
	if job.Results == nil {
		return nil
	}
	view := &resultsView{Summary: describe.Results(job.Results), Skipped: describe.Skipped(job.Results.SkippedFiles), From: v.r.URL.Query().Get("task")}
	switch {
	case !mayRead:
		view.Notice = "Only the job's owner and its queue's administrators may read its results."
	case v.stale:
		view.Notice = "Results are read through the leader."
	default:
		if err := v.fillResults(view, job.Id); err != nil {
			view.Notice = messageOf(err)
		}
	}
	return view
}

func (v *visit) fillResults(view *resultsView, jobID string) error {
	from, err := strconv.ParseUint(strings.TrimSpace(view.From), 10, 53)
	if err != nil && view.From != "" {
		return fmt.Errorf("%.32q is not a task's index", view.From)
	}
	query := v.r.URL.Query()
	skip, _ := strconv.Atoi(query.Get("skip")) // With none, it skips none.
	if view.From != "" || query.Has("page") {
		view.First = "?#results"
	}
	ctx, cancel := context.WithTimeout(v.r.Context(), leaderTimeout)
	defer cancel()
	request := &api.ListResultsRequest{
		JobId: jobID, Tasks: []*api.Array_Range{{First: int64(from), Last: lastIndex}}, PageSize: resultRows + 1, PageToken: strings.ToValidUTF8(query.Get("page"), "?"),
	}
	for range maxResultCalls {
		page, err := v.ListResults(ctx, request)
		if err != nil && ctx.Err() != nil {
			return errors.New("the store does not answer in time")
		} else if err != nil {
			return err
		}
		for _, task := range page.Tasks {
			if task.Index != int64(from) {
				skip = 0
			}
			if next, full := view.addTask(jobID, task, max(skip, 0)); full {
				view.Next = fmt.Sprintf("?task=%d&skip=%d#results", task.Index, next)
				return nil
			}
		}
		if page.NextPageToken == "" {
			return nil
		}
		request.PageToken, request.PageSize = page.NextPageToken, min(4*request.PageSize, tasksPerCall)
	}
	view.Next = "?page=" + url.QueryEscape(request.PageToken) + "#results"
	return nil
}

// addTask adds a task's rows, from one on. If the page fills up first, it returns the number of the next.
func (view *resultsView) addTask(jobID string, task *api.TaskResults, first int) (next int, full bool) {
	rows, note := len(task.Files), describeLack(task)
	if note != "" {
		rows++
	}
	for i := first; i < rows; i++ {
		if len(view.Rows) == resultRows {
			return i, true
		}
		if i == len(task.Files) {
			view.Rows = append(view.Rows, resultRow{Task: task.Index, Note: note})
			break
		}
		file := task.Files[i]
		row := resultRow{Task: task.Index, ResultFile: file, Permissions: fs.FileMode(file.Mode).Perm().String()[1:]}
		if file.Kind == api.ResultFile_FILE && fs.ValidPath(file.Path) {
			row.URL = (&url.URL{Path: path.Join("/results", jobID, strconv.FormatInt(task.Index, 10), file.Path)}).EscapedPath()
		}
		view.Rows = append(view.Rows, row)
	}
	return 0, false
}

func describeLack(task *api.TaskResults) string {
	var notes []string
	if task.PendingFiles > 0 {
		notes = append(notes, plural(task.PendingFiles, "file")+" on the way")
	}
	if task.UnkeptFiles < 0 {
		notes = append(notes, "its files were not kept ("+task.UnkeptReason+")")
	} else if task.UnkeptFiles > 0 {
		notes = append(notes, plural(task.UnkeptFiles, "file")+" not kept ("+task.UnkeptReason+")"+suchAs(task.UnkeptPaths))
	}
	if task.SkippedFiles > 0 {
		notes = append(notes, count(task.SkippedFiles)+" skipped"+suchAs(task.SkippedPaths))
	}
	return strings.Join(notes, "; ")
}

func suchAs(paths []string) string {
	if len(paths) == 0 {
		return ""
	}
	return ", such as " + strings.Join(paths, ", ")
}

// download answers with one result, as the API's own route does for a token.
func (v *visit) download() error {
	index, err := strconv.ParseUint(v.r.PathValue("index"), 10, 53)
	if err != nil {
		return refuse(connect.CodeNotFound, "%.32q is not a task's index", v.r.PathValue("index"))
	}
	file, err := resultfile.Open(v.r.Context(), v, v.r.PathValue("job"), int64(index), v.r.PathValue("path"))
	if absent, ok := errors.AsType[*resultfile.AbsentError](err); ok {
		return connect.NewError(connect.CodeNotFound, absent)
	} else if err != nil {
		return err
	}
	file.Serve(pacedDownload{v.w, v}, v.r)
	return nil
}

// pacedDownload cuts off a browser that stops reading.
type pacedDownload struct {
	http.ResponseWriter
	visit *visit
}

func (p pacedDownload) Write(data []byte) (int, error) {
	p.visit.beginWrite()
	return p.ResponseWriter.Write(data)
}

// ListResults calls the API as the visitor.
func (v *visit) ListResults(ctx context.Context, r *api.ListResultsRequest) (*api.ListResultsResponse, error) {
	return call[api.ListResultsResponse](ctx, v, apiconnect.ResultServiceListResultsProcedure, r)
}

// ReadResults calls the API as the visitor.
func (v *visit) ReadResults(ctx context.Context, r *api.ReadResultsRequest) (*api.ReadResultsResponse, error) {
	return call[api.ReadResultsResponse](ctx, v, apiconnect.ResultServiceReadResultsProcedure, r)
}
