package auth

import (
	"strings"
	"testing"
)

func TestSealedValuesOpenOnlyWhereTheyBelong(t *testing.T) {
	sealer := NewSealer([]byte("key"))
	for _, plain := range []string{"hunter2", "", "é\n"} {
		if opened := sealer.unseal("etl", "X", sealer.seal("etl", "X", plain)); opened != plain {
			t.Errorf("got %q, want %q", opened, plain)
		}
	}
	value := sealer.seal("etl", "PASSWORD", "hunter2")
	if value == sealer.seal("etl", "PASSWORD", "hunter2") {
		t.Error("equal values look equal when sealed")
	}
	for name, got := range map[string]string{
		"not at all":     value,
		"another key":    NewSealer([]byte("other")).unseal("etl", "PASSWORD", value),
		"another user":   sealer.unseal("analyst", "PASSWORD", value),
		"another name":   sealer.unseal("etl", "X", value),
		"its end cut":    sealer.unseal("etl", "PASSWORD", value[:len(value)-4]),
		"only its start": sealer.unseal("etl", "PASSWORD", sealedPrefix),
	} {
		if !isSealed(got) || strings.Contains(got, "hunter2") {
			t.Errorf("opened with %s: %q", name, got)
		}
	}
}

func TestTicketIsForOneJob(t *testing.T) {
	sealer := NewSealer([]byte("key"))
	ticket := sealer.JobTicket("job_1_0001")
	for given, want := range map[string]string{ticket: "job_1_0001", strings.Replace(ticket, "0001", "0002", 1): "", "job_1_0001.": "", "": ""} {
		if got := CheckJobTicket(sealer.JobTicketKey(), given); got != want || CheckJobTicket(nil, given) != "" {
			t.Errorf("%q is for %q", given, got)
		}
	}
}
