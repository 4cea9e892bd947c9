package history

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWhatIsNotAWholeHistoryIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history")
	if err := (&History{Format: Format, Ops: []Op{{Kind: Submit, Job: "a"}}}).Save(path); err != nil {
		t.Fatal(err)
	}
	packed, _ := os.ReadFile(path)
	for content, want := range map[string]string{
		string(packed): "",
		"\ufeff{\"format\": 1,\r\n\"ops\": [{\"job\": \"a\"}]}\r\n": "",
		string(packed[:len(packed)/2]):                              "not a whole history",
		"":                                                          "not a whole history",
		`{"passed": true}`:                                          "names no format",
		`{"format": 3}`:                                             "has format 3",
		`{"format": 1, "ops": [{"kind": "update"}]}`:       "lacks its details",
		`{"format": 1, "ops": [{"call": 2, "return": 1}]}`: "returns before it begins",
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		h, err := Load(path)
		if want == "" && (err != nil || h.Ops[0].Job != "a") || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%.60q gives %v, and should give %q", content, err, want)
		}
	}
}
