package rpc

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/control/leader"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
)

// serveArchive gives an archived job's files to those who may read its logs. Only the servers can read the archive itself.
func (s *Service) serveArchive(w http.ResponseWriter, r *http.Request) {
	file, err := s.openArchived(r)
	if errors.Is(err, fs.ErrNotExist) {
		err = fail(api.Error_NOT_FOUND, "the archive has no %.200q of %.64q; a job's logs.jsonl lists what it has", r.PathValue("file"), r.PathValue("job"))
	}
	if err != nil {
		writeError(w, r, err)
		return
	}
	defer file.Close()
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if _, err := io.Copy(w, file); err != nil {
		panic(http.ErrAbortHandler) // so that the reader sees a broken stream, and not a short file
	}
}

func (s *Service) openArchived(r *http.Request) (io.ReadCloser, error) {
	c := callOf(r.Context())
	if err := c.readHeaders(r.Header); err != nil {
		return nil, err
	}
	id, err := ids.ParseJob(r.PathValue("job"))
	if err != nil {
		return nil, fail(api.Error_NOT_FOUND, "%v", err)
	} else if s.Archive == nil {
		return nil, fail(api.Error_WRONG_STATE, "this server has no archive; an operator gives the servers one with --archive")
	}
	// As for any log, the leader checks the token.
	if c.secure() {
		if _, err := askLeader(r.Context(), c, apiconnect.AccessServiceGetCallerProcedure, read, (*call).getCaller, &api.GetCallerRequest{}); err != nil {
			return nil, err
		}
	}
	job, err := s.Archive.Job(r.Context(), id)
	if err != nil {
		return nil, err
	}
	if c.secure() && c.caller.User != job.User && !c.Machine.View().Queues().Get(job.Queue).AdministeredBy(c.caller) {
		err := fail(api.Error_DENIED, "User %s cannot perform operation ADMINISTER_JOBS on queue %s, which reading the archive of %s needs: it belongs to %s", c.caller.User, job.Queue, id, job.User)
		c.audit(c.principal, r.URL.Path, "", outcomeOf(err))
		return nil, err
	}
	return s.Archive.Open(r.Context(), job, r.PathValue("file"))
}

// Reader lets the archiver read jobs as a caller would.
type Reader struct{ call *call }

// Reader returns a reader for one term.
func (s *Service) Reader(term *leader.Term) Reader {
	return Reader{&call{Service: s, caller: &statepb.Caller{Admin: true}, term: term}}
}

// GetJob is JobService.GetJob.
func (r Reader) GetJob(ctx context.Context, request *api.GetJobRequest) (*api.GetJobResponse, error) {
	return asCallerSees(r.call.getJob(ctx, request))
}

// ListTasks is JobService.ListTasks.
func (r Reader) ListTasks(ctx context.Context, request *api.ListTasksRequest) (*api.ListTasksResponse, error) {
	return asCallerSees(r.call.listTasks(ctx, request))
}

// ReadLog is JobService.ReadLog, but asks a node only for what the store lacks.
func (r Reader) ReadLog(ctx context.Context, request *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	return asCallerSees(r.call.readLogFrom(ctx, request, true))
}

func asCallerSees[Res any](response *Res, err error) (*Res, error) {
	if err != nil {
		return nil, toWire(err)
	}
	return response, nil
}
