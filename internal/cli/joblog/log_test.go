package joblog

import (
	"io"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/terminal"
)

type parts []*api.LogPart

func (p *parts) Next() (*api.LogPart, error) {
	if len(*p) == 0 {
		return nil, io.EOF
	}
	next := (*p)[0]
	*p = (*p)[1:]
	return next, nil
}

func TestARerunFinishesTheLineThatALostNodeBegan(t *testing.T) {
	var printed strings.Builder
	out := &Output{To: [2]io.Writer{&printed}, Many: true, Progress: &terminal.Progress{}, Notef: func(string, ...any) {}}
	task := &api.Task{Stage: "task"}
	stdout := &onceWriter{open: func() io.WriteCloser { return out.Open(task, nil, api.LogStream_STDOUT) }}
	for _, attempt := range []*parts{
		{{Data: []byte("abc")}, {Gap: &api.LogGap{Offset: 3, Lost: true}}},
		{{Data: []byte("abcdef\n")}},
	} {
		stdout.restart()
		log := &openLog{Reader: &Reader{Out: out}, lookahead: &lookahead{source: attempt}, task: task}
		if err := log.copyTo(stdout); err != nil {
			t.Fatal(err)
		}
	}
	if err := stdout.Close(); err != nil || printed.String() != "abcdef\n" {
		t.Errorf("it printed %q: %v", printed.String(), err)
	}
}
