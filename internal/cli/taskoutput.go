package cli

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/term"
)

// maxHeldLine is where a task's line is cut, so that one without an end takes no more memory.
const maxHeldLine = 1 << 20

// taskOutput merges what tasks print into this process's output. Bytes reach a pipe or a file unchanged.
type taskOutput struct {
	app *app
	// to is indexed by api.LogStream. A stream whose writer is nil is left out.
	to [2]io.Writer
	// many keeps the lines of different tasks apart, and labels begins each with its task.
	many, labels bool
	// json makes each line an object.
	json bool

	mu sync.Mutex
}

func taskName(task *api.Task) string { return fmt.Sprintf("%s %d", task.GetStage(), task.GetIndex()) }

func (o *taskOutput) noteRestart(task *api.Task, previous *api.Attempt) {
	o.mu.Lock()
	defer o.mu.Unlock()
	name := "the task"
	if o.many {
		name = taskName(task)
	}
	o.app.notef("%s starts again; attempt %d ended: %s", name, previous.GetNumber(), describeEnd(previous))
}

// open returns the writer for one stream of one attempt.
func (o *taskOutput) open(task *api.Task, attempt *api.Attempt, stream api.LogStream) io.WriteCloser {
	w := &taskWriter{output: o, to: o.to[stream]}
	screen := term.For(w.to)
	if term.IsTerminal(w.to) && !o.json {
		w.filter = term.NewFilter(w.to, screen.Colour)
	}
	if o.labels {
		label := taskName(task)
		if task.GetStage() == "task" {
			label = strconv.FormatInt(task.GetIndex(), 10)
		}
		w.label = screen.Paint(term.Dim, "["+term.Line(label)+"]") + " "
	}
	if o.json {
		w.about = object{{"stage", task.GetStage()}, {"index", task.GetIndex()}, {"attempt", attempt.GetNumber()}, {"stream", strings.ToLower(stream.String())}}
	}
	return w
}

type taskWriter struct {
	output *taskOutput
	to     io.Writer
	filter *term.Filter
	label  string
	about  object
	held   []byte
}

func (w *taskWriter) Write(p []byte) (int, error) {
	if !w.output.many && !w.output.json {
		return len(p), w.emit(p)
	}
	w.held = append(w.held, p...)
	end := bytes.LastIndexByte(w.held, '\n') + 1
	if end == 0 && len(w.held) >= maxHeldLine {
		end = len(w.held)
	}
	err := w.emit(w.held[:end])
	w.held = append(w.held[:0], w.held[end:]...)
	return len(p), err
}

func (w *taskWriter) Close() error {
	if len(w.held) > 0 && !w.output.json {
		w.held = append(w.held, '\n')
	}
	err := w.emit(w.held)
	if w.held = nil; err == nil && w.filter != nil {
		return w.filter.Close()
	}
	return err
}

func (w *taskWriter) emit(text []byte) (err error) {
	if len(text) == 0 {
		return nil
	}
	w.output.mu.Lock()
	defer w.output.mu.Unlock()
	w.output.app.progress.Clear()
	to := w.to
	if w.filter != nil {
		to = w.filter
	}
	var lines bytes.Buffer
	if w.about == nil && w.label == "" {
		_, err = to.Write(text)
		return err
	}
	for line := range bytes.Lines(text) {
		if w.about == nil {
			lines.WriteString(w.label)
			lines.Write(line)
		} else if err := writeJSONLine(&lines, append(w.about, member{"text", string(line)})); err != nil {
			return err
		}
	}
	_, err = lines.WriteTo(to)
	return err
}
