package joblog

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/model/describe"
)

// maxHeldLine is how much of a task's line waits in memory for its end. More waits in a temporary file.
const maxHeldLine = 1 << 20

// Output merges what tasks print into this process's output. Bytes reach a pipe or a file unchanged.
type Output struct {
	// To is indexed by api.LogStream. A stream whose writer is nil is left out.
	To [2]io.Writer
	// Many keeps the lines of different tasks apart, and Labels begins each with its task.
	Many, Labels bool
	// WriteJSON, if set, makes each line an object.
	WriteJSON func(io.Writer, any) error
	// Progress is cleared before each write, and Notef tells the user something.
	Progress *terminal.Progress
	Notef    func(format string, args ...any)
	// OnFailure, if set, hears of each write that fails.
	OnFailure func(error)

	mu sync.Mutex
	// The output of a step has its name, and the lock of its workflow's.
	step      string
	stepsMany bool
	workflow  *Output
}

// ForStep returns the output of one step of a workflow, which may have many tasks.
func (o *Output) ForStep(name string, many bool) *Output {
	return &Output{
		To: o.To, Many: true, Labels: o.Labels, WriteJSON: o.WriteJSON, Progress: o.Progress, Notef: o.Notef, OnFailure: o.OnFailure,
		step: name, stepsMany: many, workflow: o,
	}
}

// betweenWrites does something while no task writes.
func (o *Output) betweenWrites(do func()) {
	mu := o.lock()
	mu.Lock()
	defer mu.Unlock()
	do()
}

func (o *Output) lock() *sync.Mutex { return &cmp.Or(o.workflow, o).mu }

// notef tells the user something, between the tasks' writes.
func (o *Output) notef(format string, args ...any) {
	o.betweenWrites(func() {
		if o.step == "" {
			o.Notef(format, args...)
		} else {
			o.Notef("step %s: %s", o.step, fmt.Sprintf(format, args...))
		}
	})
}

func (o *Output) nameOf(task *api.Task) string {
	if o.Many && (o.step == "" || o.stepsMany) {
		return describe.Task(task)
	}
	return "the task"
}

func (o *Output) labelOf(task *api.Task) string {
	label := describe.Task(task)
	if task.GetStage() == "task" {
		label = strconv.FormatInt(task.GetIndex(), 10)
	}
	switch {
	case o.step == "":
		return label
	case o.stepsMany:
		return o.step + " " + label
	}
	return o.step
}

// NoteRestart says that another attempt follows one that has ended.
func (o *Output) NoteRestart(task *api.Task, previous *api.Attempt) {
	o.notef("%s starts again; attempt %d ended: %s", o.nameOf(task), previous.GetNumber(), describe.End(previous))
}

// NoteSuccess passes on what a node has to say of an attempt that succeeded, such as the daemon that it stopped.
func (o *Output) NoteSuccess(task *api.Task, attempt *api.Attempt) {
	if attempt.GetDiagnostics() != "" {
		o.notef("%s succeeded: %s", o.nameOf(task), attempt.GetDiagnostics())
	}
}

// Open returns the writer for one stream of one attempt.
func (o *Output) Open(task *api.Task, attempt *api.Attempt, stream api.LogStream) io.WriteCloser {
	w := &taskWriter{output: o, to: o.To[stream]}
	screen := terminal.For(w.to)
	if terminal.IsTerminal(w.to) && o.WriteJSON == nil {
		w.filter = terminal.NewFilter(w.to, screen.Colour)
		w.to = w.filter
	}
	if o.Labels && o.WriteJSON == nil {
		w.label = screen.Paint(terminal.Dim, "["+terminal.Line(o.labelOf(task))+"]") + " "
	}
	if o.WriteJSON != nil {
		w.about = &jsonLine{Step: o.step, Stage: task.GetStage(), Index: task.GetIndex(), Attempt: attempt.GetNumber(), Stream: strings.ToLower(stream.String())}
	}
	return w
}

type taskWriter struct {
	output *Output
	to     io.Writer
	filter *terminal.Filter
	label  string
	about  *jsonLine
	// A line that has no end yet is what is in spilled, if that is set, and then held.
	spilled *os.File
	held    []byte
}

func (w *taskWriter) Write(p []byte) (int, error) {
	if !w.output.Many && w.about == nil {
		return len(p), w.checked(w.emit(p))
	}
	var err error
	if end := bytes.LastIndexByte(p, '\n') + 1; end > 0 {
		err = w.emit(append(w.held, p[:end]...))
		w.held = append(w.held[:0], p[end:]...)
	} else if w.held = append(w.held, p...); len(w.held) >= maxHeldLine {
		err = w.spill()
	}
	return len(p), w.checked(err)
}

// endLine passes on a line that waits for its end, which will not come.
func (w *taskWriter) endLine() error {
	if (len(w.held) > 0 || w.spilled != nil) && w.about == nil {
		w.held = append(w.held, '\n')
	}
	err := w.emit(w.held)
	w.held = nil
	return w.checked(err)
}

func (w *taskWriter) Close() error {
	if err := w.endLine(); err != nil || w.filter == nil {
		return err
	}
	return w.checked(w.filter.Close())
}

func (w *taskWriter) checked(err error) error {
	if err != nil && w.output.OnFailure != nil {
		w.output.OnFailure(err)
	}
	return err
}

// spill gets the start of a long line out of memory. An object names its task, so in JSON the line can go in pieces.
func (w *taskWriter) spill() (err error) {
	piece := w.held
	w.held = w.held[:0]
	if w.about != nil {
		return w.emit(piece)
	}
	if w.spilled == nil {
		if w.spilled, err = os.CreateTemp("", "jobtracker-line-"); err == nil {
			err = os.Remove(w.spilled.Name())
		}
	}
	if err == nil {
		_, err = w.spilled.Write(piece)
	}
	if err != nil {
		return fmt.Errorf("cannot hold a task's long line until its end: %w", err)
	}
	return nil
}

// emit writes text with no other task's in between.
func (w *taskWriter) emit(text []byte) (err error) {
	if len(text) == 0 {
		return nil
	}
	w.output.lock().Lock()
	defer w.output.lock().Unlock()
	w.output.Progress.Clear()
	label := w.label
	if spilled := w.spilled; spilled != nil {
		_, err = io.Copy(w.to, io.MultiReader(strings.NewReader(label), io.NewSectionReader(spilled, 0, 1<<62)))
		spilled.Close()
		w.spilled, label = nil, ""
		if err != nil {
			return err
		}
	}
	if w.about == nil && w.label == "" {
		_, err = w.to.Write(text)
		return err
	}
	var lines bytes.Buffer
	for line := range bytes.Lines(text) {
		if w.about == nil {
			lines.WriteString(label)
			lines.Write(line)
			label = w.label
		} else if err := w.output.WriteJSON(&lines, w.about.with(line)); err != nil {
			return err
		}
	}
	_, err = lines.WriteTo(w.to)
	return err
}

type jsonLine struct {
	Step    string `json:"step,omitempty"`
	Stage   string `json:"stage"`
	Index   int64  `json:"index"`
	Attempt int32  `json:"attempt"`
	Stream  string `json:"stream"`
	Text    string `json:"text"`
	// Base64 has the line's own bytes, if they are not UTF-8 and so cannot be JSON's text.
	Base64 []byte `json:"base64,omitempty"`
}

func (l jsonLine) with(line []byte) jsonLine {
	l.Text = string(line)
	if !utf8.Valid(line) {
		l.Base64 = line
	}
	return l
}
