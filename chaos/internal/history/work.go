package history

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"time"

	"example.com/jobtracker/api"
)

// LogDelay is how long a log may take to reach the store.
const LogDelay = 5 * time.Second

// Print is a task's word that it has printed so much in all.
type Print struct {
	Attempt string `json:"attempt"`
	// At is taken after the write.
	At Time `json:"at"`
	// Bytes is indexed by api.LogStream.
	Bytes [2]int64 `json:"bytes"`
}

// PlannedFile is a file that every attempt of a job leaves.
type PlannedFile struct {
	Path     string `json:"path"`
	Size     int64  `json:"size"`
	Declared bool   `json:"declared,omitempty"`
}

// Bytes stands for what a reader got.
type Bytes struct {
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// Digest reads to the end. After an error, it gives what came before that.
func Digest(from io.Reader) (Bytes, error) {
	hash := sha256.New()
	size, err := io.Copy(hash, from)
	return Bytes{Size: size, SHA256: hex.EncodeToString(hash.Sum(nil))}, err
}

// Reads is what readers got of jobs' work.
type Reads struct {
	Logs     []LogRead     `json:"logs"`
	Results  []ResultRead  `json:"results"`
	Counters []CounterRead `json:"counters"`
}

// LogRead is one reading of a stream, over any number of calls.
type LogRead struct {
	Span
	Attempt string        `json:"attempt"`
	Stream  api.LogStream `json:"stream"`
	Offset  int64         `json:"offset,omitempty"`
	// ToEnd says that it followed the attempt, or began when that was shown as ended.
	ToEnd bool `json:"to_end,omitempty"`
	// Got ends at the first gap that the reader was told of.
	Got Bytes `json:"got"`
	// Error is empty if the reading reported itself whole.
	Error string `json:"error,omitempty"`
}

// ResultRead is one listing of a job's results, with the content of each file.
type ResultRead struct {
	Span
	Job string `json:"job"`
	// Succeeded has the indexes of the tasks that were shown so before it began.
	Succeeded []int64       `json:"succeeded,omitempty"`
	Tasks     []TaskResults `json:"tasks,omitempty"`
	// Error is why the listing did not reach its end.
	Error string `json:"error,omitempty"`
}

// TaskResults is what was listed for one task.
type TaskResults struct {
	Index   int64      `json:"index"`
	Attempt string     `json:"attempt"`
	Files   []FileRead `json:"files,omitempty"`
	// Lacks is the listing's own word that it is not whole.
	Lacks string `json:"lacks,omitempty"`
}

// FileRead is one result.
type FileRead struct {
	Path     string `json:"path"`
	Declared bool   `json:"declared,omitempty"`
	// Listed is what the listing said of it. Got counts only if there is no error.
	Listed Bytes  `json:"listed"`
	Got    Bytes  `json:"got"`
	Error  string `json:"error,omitempty"`
}

// CounterRead has the workload's own counters of a job that was shown as succeeded.
type CounterRead struct {
	At       Time             `json:"at"`
	Job      string           `json:"job"`
	Counters map[string]int64 `json:"counters"`
}

// Pipe is one run of `jobtracker run -i`, whose task copies its input to its output.
type Pipe struct {
	Span
	Job string `json:"job"`
	// Size is that of the input.
	Size int64 `json:"size"`
	Got  Bytes `json:"got"`
	// Error is empty if the command exited with status 0.
	Error string `json:"error,omitempty"`
	// Interrupted says that the harness ended it.
	Interrupted bool `json:"interrupted,omitempty"`
}

// Loss is how a run ends, after Final: every node and a minority of the servers are destroyed with their disks.
type Loss struct {
	// Span begins when the other servers stop taking the store's writes, and ends when the disks are gone.
	Span
	Servers []string `json:"servers"`
	// Jobs ran into the loss, and are as the tracker listed them after it. No other record has them, but Plans and Prints.
	Jobs []Job `json:"jobs"`
	// Reads has all the run's work, as it was read after the loss.
	Reads Reads `json:"reads"`
	// Error is why that could not be done.
	Error string `json:"error,omitempty"`
}
