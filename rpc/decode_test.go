package rpc

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	rpcs "example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/rpc/admission"
)

type refusal struct {
	Code, Message string
	Details       []struct{ Debug struct{ Reason string } }
}

func (r refusal) is(reason, text string) bool {
	return len(r.Details) == 1 && r.Details[0].Debug.Reason == reason && strings.Contains(r.Message, text)
}

// stateless is a service that can only refuse.
func stateless() *Service { return New(Config{Gate: admission.New(50_000), Store: &store.Store{}}) }

func enveloped(flags byte, message []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(message))), message...)
}

// refused sends JSON, as a stream's request if the procedure is a stream.
func (s *Service) refused(t *testing.T, procedure, encoding string, body io.Reader) (answer refusal) {
	t.Helper()
	request, recorder := httptest.NewRequest(http.MethodPost, procedure, body), httptest.NewRecorder()
	var into any = &answer
	if procedure == rpcs.JobServiceWatchEventsProcedure {
		request.Header.Set("Content-Type", "application/connect+json")
		request.Header.Set("Connect-Content-Encoding", encoding)
		into = &struct{ Error *refusal }{&answer}
	} else {
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set("Content-Encoding", encoding)
	}
	s.Mux().ServeHTTP(recorder, request)
	if into != &answer {
		recorder.Body.Next(envelopeBytes)
	}
	if err := json.Unmarshal(recorder.Body.Bytes(), into); err != nil {
		t.Fatalf("%v: %.200s", err, recorder.Body)
	}
	return answer
}

func TestARequestThatCannotBeDecodedGetsAReasonAndAdvice(t *testing.T) {
	const submit, batch, get = rpcs.JobServiceSubmitJobProcedure, rpcs.JobServiceSubmitJobsProcedure, rpcs.JobServiceGetJobProcedure
	for _, c := range []struct{ procedure, body, want string }{
		{submit, `{"spec":{"env":{"A":"b"},"kill_grace":"1s","retrys":1}}`, `unknown field "retrys" in jobtracker.v1.JobSpec; did you mean "retries"?`},
		{batch, `{"jobs":[{},{"spec":{"command":{"zzz":1}}}]}`, `unknown field "zzz" in jobtracker.v1.Command; its fields are argv`},
		{submit, `{"spec":{"timeout":{"x":1}}}`, "unexpected token {"},
		{submit, `{"spec":{"priority":"` + strings.Repeat("x", 1<<20) + `"}}`, "(cut)"},
		{submit, ``, "the body is empty"},
		{get, `{"id":1}`, "invalid value"},
		{rpcs.JobServiceWatchEventsProcedure, string(enveloped(0, []byte(`{"fromOldes":true}`))), `did you mean "fromOldest"?`},
	} {
		got := stateless().refused(t, c.procedure, "", strings.NewReader(c.body))
		if got.Code != "invalid_argument" || !got.is("INVALID", c.want) {
			t.Errorf("%.80s: got %.300v; want %q", c.body, got, c.want)
		}
	}
}
