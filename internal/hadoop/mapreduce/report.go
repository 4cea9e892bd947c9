package mapreduce

import (
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"example.com/jobtracker/api"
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

// Event prints news from the local runner.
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
func (r *Reporter) Succeeded(counters []*api.Counter, output string) {
	r.log("INFO", "mapreduce.Job", "Job "+r.jobID+" completed successfully")
	r.counters(counters)
	r.Info("Output directory: " + output)
}

// Failed prints the end of a job whose state is FAILED or KILLED.
func (r *Reporter) Failed(state, diagnostics string, counters []*api.Counter) {
	r.log("INFO", "mapreduce.Job", fmt.Sprintf("Job %s failed with state %s due to: %s", r.jobID, state, strings.TrimRight(diagnostics, "\n")))
	r.counters(counters)
	r.log("ERROR", "streaming.StreamJob", "Job not successful!")
}

// counters takes them by group and name, as a job has them.
func (r *Reporter) counters(counters []*api.Counter) {
	var text strings.Builder
	for i, counter := range counters {
		if i == 0 || counter.Group != counters[i-1].Group {
			fmt.Fprintf(&text, "\n\t%s", counter.Group)
		}
		fmt.Fprintf(&text, "\n\t\t%s=%d", counter.Name, counter.Value)
	}
	r.log("INFO", "mapreduce.Job", fmt.Sprintf("Counters: %d%s", len(counters), text.String()))
	for _, counter := range counters {
		if advice, ok := warningAdvice[counter.Name]; ok && counter.Group == groupWarnings {
			r.Warn(fmt.Sprintf("%s: %d. %s", counter.Name, counter.Value, advice))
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
