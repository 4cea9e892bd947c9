package mapreduce

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
)

// Reporter prints a job's course in the words of Hadoop's client, which tools such as mrjob parse.
// It is not safe for concurrent use.
type Reporter struct {
	w        io.Writer
	jobID    string
	progress string
}

// NewReporter returns a Reporter that writes to w, usually stderr.
func NewReporter(w io.Writer) *Reporter { return &Reporter{w: w} }

func (r *Reporter) log(level, logger, message string) {
	fmt.Fprintf(r.w, "%s %s %s: %s\n", time.Now().Format("2006-01-02 15:04:05,000"), level, logger, printable(message))
}

// Info prints a line of the caller's own.
func (r *Reporter) Info(message string) { r.log("INFO", "streaming.StreamJob", message) }

// Warn prints a warning.
func (r *Reporter) Warn(message string) { r.log("WARN", "streaming.StreamJob", message) }

// Submitted announces the job.
func (r *Reporter) Submitted(jobID string) {
	r.jobID = jobID
	r.log("INFO", "impl.YarnClientImpl", "Submitted application application_"+strings.TrimPrefix(jobID, "job_"))
	r.log("INFO", "mapreduce.Job", "Running job: "+jobID)
}

// Progress prints the two fractions as percentages, if those have changed.
func (r *Reporter) Progress(maps, reduces float64) {
	line := fmt.Sprintf(" map %d%% reduce %d%%", int(maps*100), int(reduces*100))
	if line != r.progress {
		r.progress = line
		r.log("INFO", "mapreduce.Job", line)
	}
}

// AttemptFailed reports a failed attempt, with diagnostics of any number of lines.
func (r *Reporter) AttemptFailed(attemptID, diagnostics string) {
	r.log("INFO", "mapreduce.Job", "Task Id : "+attemptID+", Status : FAILED\nError: "+strings.TrimRight(diagnostics, "\n"))
}

// Event prints news from RunLocal.
func (r *Reporter) Event(e Event) {
	if r.jobID == "" {
		r.Submitted(e.JobID)
	}
	switch {
	case e.Failure != nil:
		first, _, _ := strings.Cut(e.Failure.Error(), "\n") // its stderr has been printed already
		r.AttemptFailed(e.AttemptID, first)
	case e.Stderr != nil:
		fmt.Fprint(r.w, printable(string(e.Stderr)))
	default:
		r.Progress(e.Map, e.Reduce)
	}
}

// Succeeded prints the end of a job whose output is in the folder with that URI.
func (r *Reporter) Succeeded(counters Counters, output string) {
	r.log("INFO", "mapreduce.Job", "Job "+r.jobID+" completed successfully")
	r.counters(counters)
	r.Info("Output directory: " + output)
}

// Failed prints the end of a job whose state is FAILED or KILLED.
func (r *Reporter) Failed(state, diagnostics string, counters Counters) {
	r.log("INFO", "mapreduce.Job", fmt.Sprintf("Job %s failed with state %s due to: %s", r.jobID, state, strings.TrimRight(diagnostics, "\n")))
	r.counters(counters)
	r.log("ERROR", "streaming.StreamJob", "Job not successful!")
}

func (r *Reporter) counters(counters Counters) {
	var text strings.Builder
	total := 0
	for _, group := range slices.Sorted(maps.Keys(counters)) {
		fmt.Fprintf(&text, "\n\t%s", group)
		for _, name := range slices.Sorted(maps.Keys(counters[group])) {
			fmt.Fprintf(&text, "\n\t\t%s=%d", name, counters[group][name])
			total++
		}
	}
	r.log("INFO", "mapreduce.Job", fmt.Sprintf("Counters: %d%s", total, text.String()))
	for _, name := range slices.Sorted(maps.Keys(counters[groupWarnings])) {
		if advice, ok := warningAdvice[name]; ok {
			r.Warn(fmt.Sprintf("%s: %d. %s", name, counters[groupWarnings][name], advice))
		}
	}
}

// printable keeps a task's text from steering the terminal.
func printable(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsControl(c) && c != '\n' && c != '\t' {
			return unicode.ReplacementChar
		}
		return c
	}, strings.ReplaceAll(text, "\r\n", "\n"))
}
