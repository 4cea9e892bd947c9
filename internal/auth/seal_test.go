package auth

import (
	"maps"
	"strings"
	"testing"
)

func TestSealedValuesOpenOnlyWhereTheyBelong(t *testing.T) {
	sealer, env := NewSealer([]byte("key")), map[string]string{"PASSWORD": "hunter2", "EMPTY": "", "TEXT": "é\n"}
	sealed := sealer.Seal("etl", env)
	if opened := sealer.Unseal("etl", sealed); !maps.Equal(opened, env) {
		t.Errorf("got %q", opened)
	}
	value := sealed["PASSWORD"]
	if value == sealer.Seal("etl", env)["PASSWORD"] {
		t.Error("equal values look equal when sealed")
	}
	for name, got := range map[string]string{
		"not at all":     value,
		"another key":    NewSealer([]byte("other")).Unseal("etl", sealed)["PASSWORD"],
		"another user":   sealer.Unseal("analyst", sealed)["PASSWORD"],
		"another name":   sealer.Unseal("etl", map[string]string{"X": value})["X"],
		"its end cut":    sealer.Unseal("etl", map[string]string{"PASSWORD": value[:len(value)-4]})["PASSWORD"],
		"only its start": sealer.Unseal("etl", map[string]string{"PASSWORD": sealedPrefix})["PASSWORD"],
	} {
		if !IsSealed(got) || strings.Contains(got, "hunter2") {
			t.Errorf("opened with %s: %q", name, got)
		}
	}
}

func TestTicketIsForOneJob(t *testing.T) {
	sealer := NewSealer([]byte("key"))
	ticket := sealer.Ticket("job_1_0001")
	for given, want := range map[string]string{ticket: "job_1_0001", strings.Replace(ticket, "0001", "0002", 1): "", "job_1_0001.": "", "": ""} {
		if got := CheckTicket(sealer.TicketKey(), given); got != want || CheckTicket(nil, given) != "" {
			t.Errorf("%q is for %q", given, got)
		}
	}
}
