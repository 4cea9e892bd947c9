// Package mapreduce runs the attempts of Hadoop Streaming jobs: each in a process of its own on a node (RunTask),
// or side by side in the local runner's (Local). Which attempts run, and when, is the state machine's to say.
//
// A job has four stages. Setup lists the input and stores the splits. Maps turn a split each into sorted,
// partitioned output that stays on their node. Reduces fetch and merge one partition each. Cleanup
// publishes the winners' output, or removes what a failed job wrote. Attempts write only to places of
// their own, so any of them may be repeated, run twice at once or wake late.
package mapreduce

import (
	"context"
	"io"

	"example.com/jobtracker/internal/storage"
)

// The stages of a job, in order. A job with no reducers has no reduce stage.
const (
	StageSetup   = "setup"
	StageMap     = "map"
	StageReduce  = "reduce"
	StageCleanup = "cleanup"
)

// Job is a streaming job as it is submitted.
type Job struct {
	Name string
	// Settings are Hadoop's, under their new names and with absolute paths. Files and archives that are
	// given by URL travel here, and each task fetches them.
	Settings map[string]string
	Env      map[string]string // from -cmdenv
	Files    []File            // from the submitter's machine
	Umask    uint32            // of the tasks and their output
	Storage  storage.JobSettings
}

// File is a local file, folder or archive that must be in the working folder of each map and reduce.
type File struct {
	Path    string // absolute
	Alias   string // its name in the working folder: one path element
	Archive bool   // unpack it into a folder of that name; Path's suffix tells the format
}

// Task is one attempt to run.
type Task struct {
	JobID, JobName, User string
	AttemptID            string // attempt_<stamp>_<sequence>_<s|m|r|c>_<index>_<number>
	Stage                string
	Index                int
	Settings             map[string]string
	Env                  map[string]string   // Job.Env
	Storage              storage.JobSettings // Job.Storage
	BaseEnv              []string            // what commands inherit; nil means this process's environment

	WorkDir    string // where commands run; holds Job.Files
	ScratchDir string // for spills; the caller removes it after the attempt
	KeptDir    string // for map output; the caller keeps it until the job ends
	Stderr     io.Writer

	Commit bool // cleanup only: publish the output rather than abort

	local bool // under Local: no supervisor, and every file is in place already
}

// Result is what a successful attempt reports.
type Result struct {
	Counters Counters
	Data     []byte // opaque and at most 1 KiB; later stages read it as Winner.Data
	Maps     int    // setup only: the number of map tasks, which may be 0
}

// Host is an attempt's view of its job. Its methods are called concurrently.
type Host interface {
	// Winners lists a stage's winners that are new since cursor. Cursor 0 lists all and never blocks; any
	// other blocks until there is a change or the stage is complete. A winner may be listed again, and a
	// later one for the same index replaces the earlier. The host rides out elections by itself: an error
	// fails the attempt.
	Winners(ctx context.Context, stage string, cursor uint64) (Winners, error)
	// OpenPartition returns what ServePartition writes, on node, for the kept folders of these attempts
	// (at most MaxFetchBatch). Reads must end when ctx does.
	OpenPartition(ctx context.Context, node string, attempts []string, partition int) (io.ReadCloser, error)
	// ReportUnreadable asks for a map to be run again. It is repeated every few seconds while the output
	// stays unreadable.
	ReportUnreadable(ctx context.Context, winner Winner, cause error) error
	// ReportProgress is called a few times a second at most, and must not block.
	ReportProgress(Progress)
}

// MaxFetchBatch is the most attempts that one call of Host.OpenPartition names.
const MaxFetchBatch = 64

// Winners is one answer of Host.Winners.
type Winners struct {
	Changed []Winner
	Cursor  uint64 // for the next call; never 0
	Tasks   int    // in the stage
	// Complete says that, with this answer, every task has a standing winner or has failed for good.
	Complete bool
}

// Winner is the attempt whose output stands for a task.
type Winner struct {
	Index     int
	AttemptID string
	Node      string // passed back to Host.OpenPartition
	Data      []byte
}

// Progress is the state of a running attempt.
type Progress struct {
	Fraction float64
	Status   string
}

// Event is news from the local runner. The first has only JobID set.
type Event struct {
	JobID       string
	Map, Reduce float64 // progress, from 0 to 1
	AttemptID   string  // set with Stderr or Failure
	Stderr      []byte  // whole lines from a command; valid only during the call
	Failure     error   // why the attempt failed
}
