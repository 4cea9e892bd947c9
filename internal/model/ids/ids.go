// Package ids writes and reads the IDs of jobs and attempts, in Hadoop's forms.
package ids

import (
	"fmt"
	"strconv"
	"strings"
)

// Job is job_<stamp>_<sequence>.
type Job struct {
	// Stamp is when the cluster's epoch began, as yyyyMMddHHmm.
	Stamp uint64
	Seq   uint64
}

// Attempt is attempt_<stamp>_<sequence>_<stage>_<index>_<number>.
type Attempt struct {
	Job Job
	// Stage is the first letter of the stage's name.
	Stage  byte
	Index  int64
	Number int32
}

func (j Job) String() string {
	return string(j.appendTo(append(make([]byte, 0, 32), "job_"...)))
}

func (a Attempt) String() string {
	b := a.Job.appendTo(append(make([]byte, 0, 48), "attempt_"...))
	b = appendPadded(append(b, '_', a.Stage, '_'), uint64(a.Index), 6)
	return string(appendPadded(append(b, '_'), uint64(a.Number), 1))
}

func (j Job) appendTo(b []byte) []byte {
	return appendPadded(append(appendPadded(b, j.Stamp, 1), '_'), j.Seq, 4)
}

func appendPadded(b []byte, n uint64, width int) []byte {
	var scratch [20]byte
	digits := strconv.AppendUint(scratch[:0], n, 10)
	for range width - len(digits) {
		b = append(b, '0')
	}
	return append(b, digits...)
}

// ParseJob reads a job ID.
func ParseJob(id string) (Job, error) {
	if rest, ok := strings.CutPrefix(id, "job_"); ok {
		stamp, seq, _ := strings.Cut(rest, "_")
		if job, ok := parseJob(stamp, seq); ok {
			return job, nil
		}
	}
	return Job{}, fmt.Errorf("%.64q is not a job ID; one looks like job_202601310900_0042", id)
}

// ParseAttempt reads an attempt ID. What it accepts is safe as a file name.
func ParseAttempt(id string) (Attempt, error) {
	var parts [6]string
	rest := id
	for i := range 5 {
		parts[i], rest, _ = strings.Cut(rest, "_")
	}
	parts[5] = rest
	if parts[0] == "attempt" && len(parts[3]) == 1 && 'a' <= parts[3][0] && parts[3][0] <= 'z' {
		job, ok := parseJob(parts[1], parts[2])
		index, indexErr := strconv.ParseUint(parts[4], 10, 63)
		number, numberErr := strconv.ParseUint(parts[5], 10, 31)
		if ok && indexErr == nil && numberErr == nil {
			return Attempt{Job: job, Stage: parts[3][0], Index: int64(index), Number: int32(number)}, nil
		}
	}
	return Attempt{}, fmt.Errorf("%.64q is not an attempt ID; one looks like attempt_202601310900_0042_t_000000_0", id)
}

func parseJob(stampText, seqText string) (Job, bool) {
	stamp, stampErr := strconv.ParseUint(stampText, 10, 63)
	seq, seqErr := strconv.ParseUint(seqText, 10, 63)
	return Job{Stamp: stamp, Seq: seq}, stampErr == nil && seqErr == nil
}
