package rpc

import (
	"errors"
	"io"
	"io/fs"
	"net/http"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/ids"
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
