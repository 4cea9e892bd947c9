package streampath

import (
	"strings"
	"testing"
)

func TestPatterns(t *testing.T) {
	for pattern, want := range map[string]string{
		"out": "out", "logs/%j.%a": "logs/job_1.7", "%A_%a": "job_1_7", "100%%a%a": "100%a7", "%%%j": "%job_1",
	} {
		if err := Check(pattern, false); err != nil || Expand(pattern, "job_1", 7) != want {
			t.Errorf("%q gives %q and %v, want %q", pattern, Expand(pattern, "job_1", 7), err, want)
		}
	}
	for pattern, want := range map[string]string{
		"%x%a": "must be followed", "%a%": "must be followed", "%a/": "names a folder", "%a\x00": "no NUL",
		"%j.out": "write over one file", "%%a": "write over one file", strings.Repeat("%a", MaxBytes): "at most",
	} {
		if err := Check(pattern, true); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q gives %v, want %q", pattern, err, want)
		}
	}
	if err := Check("/dev/null", true); err != nil {
		t.Error(err)
	}
}
