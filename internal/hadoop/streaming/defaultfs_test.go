package streaming_test

import (
	"testing"

	"example.com/jobtracker/internal/hadoop/streaming"
)

func TestAJobMayChooseAnotherFileSystemThanTheDefault(t *testing.T) {
	site := func(value string) string {
		return "<configuration><property><name>fs.default.name</name><value>" + value + "</value></property></configuration>"
	}
	dir := folder(t, files{"other.xml": site("file:///other"), "empty.xml": site("")})
	for options, want := range map[string]string{
		"-mapper cat":                       "file:/default/out",
		"-conf empty.xml":                   "file:/default/out",
		"-conf other.xml":                   "file:/other/out",
		"-fs file:///other":                 "file:/other/out",
		"-dfs file:///other":                "file:/other/out",
		"-D fs.defaultFS=file:///":          "file:/out",
		"-D fs.defaultFS=":                  "file:/out",
		"-jobconf fs.default.name=file:///": "file:/out",
	} {
		command, err := streaming.ParseOn("file:///default", words("-input /in ; -output /out ; "+options), dir)
		if err != nil {
			t.Errorf("%s: %v", options, err)
		} else if got := command.Config.Output.Dir.String(); got != want {
			t.Errorf("%s: the output is %s, want %s", options, got, want)
		}
	}
}
