package pattern

import (
	"slices"
	"strings"
	"testing"
)

func TestPatternsAsPeopleTypeThem(t *testing.T) {
	paths := []string{"a.csv", "a1.csv", "a[1].csv", "out", "out/b.csv", "out/deep/c.txt", "outer/d.csv"}
	for pattern, want := range map[string]string{
		"out":         "out out/b.csv out/deep/c.txt",
		"./out/":      "out out/b.csv out/deep/c.txt",
		"out/**":      "out out/b.csv out/deep/c.txt",
		"out/*":       "out/b.csv out/deep/c.txt",
		"*.csv":       "a.csv a1.csv a[1].csv",
		"**/*.txt":    "out/deep/c.txt",
		"a[1].csv":    "a1.csv a[1].csv",
		`a\[1\].csv`:  "a[1].csv",
		"{a,a1}.csv":  "a.csv a1.csv",
		"o*r":         "outer/d.csv",
		"out//deep/.": "out/deep/c.txt",
		".":           strings.Join(paths, " "),
		"ou":          "",
	} {
		if err := Check("output", []string{pattern}); err != nil {
			t.Error(err)
		}
		got := slices.DeleteFunc(slices.Clone(paths), func(name string) bool { return !Matches(pattern, name) })
		if strings.Join(got, " ") != want {
			t.Errorf("%s matches %v, want %s", pattern, got, want)
		}
	}
}

func TestCheckNamesWhatIsWrong(t *testing.T) {
	wideList := "{" + strings.Repeat("x,", 10) + "y}"
	for pattern, want := range map[string]string{
		"":                          "relative path",
		"/etc/passwd":               "relative path",
		"out/../../x":               "relative path",
		"{..,a}/x":                  "relative path",
		"a\x00":                     "relative path",
		"a[1":                       "not a valid pattern",
		strings.Repeat("*a", 9):     "8 stars",
		strings.Repeat(wideList, 3): "1000 combinations",
		strings.Repeat("a", 1025):   "limit is 1024",
	} {
		if err := Check("output", []string{pattern}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v, want %q", pattern, err, want)
		}
	}
	if Check("output", slices.Repeat([]string{"a"}, maxPatterns+1)) == nil {
		t.Error("too many patterns pass")
	}
}
