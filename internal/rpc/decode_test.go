package rpc

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"example.com/jobtracker/internal/admission"
	rpcs "example.com/jobtracker/internal/api/apiconnect"
)

type refusal struct {
	Code, Message string
	Details       []struct{ Debug struct{ Reason string } }
}

// refused calls a service with no state, which can only refuse.
func refused(t *testing.T, procedure, encoding string, body io.Reader) (answer refusal) {
	t.Helper()
	request, recorder := httptest.NewRequest(http.MethodPost, procedure, body), httptest.NewRecorder()
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Content-Encoding", encoding)
	New(Config{Gate: admission.New(admission.DefaultUserRate)}).Handler().ServeHTTP(recorder, request)
	if err := json.Unmarshal(recorder.Body.Bytes(), &answer); err != nil {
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
	} {
		got := refused(t, c.procedure, "", strings.NewReader(c.body))
		if got.Code != "invalid_argument" || !strings.Contains(got.Message, c.want) || len(got.Details) != 1 || got.Details[0].Debug.Reason != "INVALID" {
			t.Errorf("%.80s: got %.300v; want %q", c.body, got, c.want)
		}
	}
}

func TestAnOversizedRequestIsNotReadToItsEnd(t *testing.T) {
	long := make([]byte, 2*maxRequestBytes)
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write(long)
	packer.Close()
	for _, procedure := range []string{rpcs.JobServiceSubmitJobProcedure, "/grpc.health.v1.Health/Check"} {
		body := bytes.NewReader(long)
		// The wrapper hides the length.
		if got := refused(t, procedure, "", io.NopCloser(body)); got.Code != "resource_exhausted" || body.Len() == 0 {
			t.Errorf("%s left %d bytes unread: %v", procedure, body.Len(), got)
		}
		if got := refused(t, procedure, "gzip", bytes.NewReader(packed.Bytes())); got.Code != "resource_exhausted" || !strings.Contains(got.Message, "not unpacked") {
			t.Errorf("%s, packed: %v", procedure, got)
		}
	}
}
