package fsm

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/statepb"
)

// Weights stand for records' sizes. They decide what retention removes, so they count no sentence
// that a build may word in its own way; a failure's words have a flat allowance.
const (
	recordBytes  = 64
	jobBytes     = 192
	wordingBytes = 256
	// smallSpecBytes is too little to hide much memory in.
	smallSpecBytes = 4 << 10
)

// WeighSpec returns the bytes for which a job with a spec counts before it has tasks.
func WeighSpec(spec *api.JobSpec) int64 {
	size := int64(proto.Size(spec))
	if size > smallSpecBytes {
		size += recordBytes * countElements(spec.ProtoReflect())
	}
	return jobBytes + size + recordBytes*int64(len(spec.GetAfter()))
}

// countElements counts the items of all lists and maps, each of which takes far more memory than disk.
func countElements(message protoreflect.Message) (count int64) {
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
			count += int64(value.Map().Len())
		case field.IsList():
			count += int64(value.List().Len())
			for i := 0; field.Message() != nil && i < value.List().Len(); i++ {
				count += countElements(value.List().Get(i).Message())
			}
		case field.Message() != nil:
			count += countElements(value.Message())
		}
		return true
	})
	return count
}

func weighStatus(status *statepb.JobStatus) int64 {
	size := weighCounters(status.Counters)
	for _, ask := range status.Master.GetAsks() {
		size += recordBytes + int64(proto.Size(ask))
	}
	for _, name := range status.Master.GetAvoidedNodes() {
		size += int64(len(name))
	}
	if status.State == api.Job_FAILED || status.State == api.Job_KILLED {
		size += wordingBytes
	}
	return size
}

func weighCounters(counters []*api.Counter) (size int64) {
	for _, c := range counters {
		size += int64(16 + len(c.Group) + len(c.Name))
	}
	return size
}

func weighTask(task *statepb.Task) int64 {
	if task == nil {
		return 0
	}
	size := int64(recordBytes)
	if task.Ask != nil {
		size += int64(proto.Size(task.Ask))
	}
	for _, attempt := range task.Attempts {
		size += recordBytes
		if end := attempt.End; end != nil {
			size += int64(len(end.StdoutTail)+len(end.StderrTail)+len(end.Result)) + weighCounters(end.Counters)
			if end.Outcome != api.Attempt_SUCCEEDED && attempt.FinishMicros != 0 {
				size += wordingBytes
			}
		}
	}
	return size
}

// WeighLongText returns what a failure's words take past their allowance. That counts in Jobs, which
// decides nothing in the state machine, and not in History.
func WeighLongText(text string) int64 { return max(int64(len(text))-wordingBytes, 0) }

func longDiagnostics(task *statepb.Task) (size int64) {
	for _, attempt := range task.GetAttempts() {
		size += WeighLongText(attempt.End.GetDiagnostics())
	}
	return size
}

// WeighKey returns the bytes for which a key counts.
func WeighKey(key string) int64 { return recordBytes + int64(len(key)) }

// SizeFor returns the size of a file as a user has given it.
func SizeFor(file *statepb.File, ref *statepb.File_Hold) int64 {
	if ref.SizeBytes != nil {
		return *ref.SizeBytes
	}
	return file.SizeBytes
}

// WeighFile returns the bytes for which a staged file counts: whole blocks of the disk, and at least one for its record and name.
func WeighFile(size int64) int64 {
	const block = 4 << 10
	return max((size+block-1)/block, 1) * block
}

// WeighSubmission is WeighSpec for a job and its steps.
func WeighSubmission(s *statepb.Submission) int64 {
	size := WeighSpec(s.GetSpec())
	for _, step := range s.GetSteps() {
		size += WeighSpec(step.Job.GetSpec())
	}
	return size
}

// CountJobs returns how many jobs that wait in queues a submission makes.
func CountJobs(s *statepb.Submission) int64 { return max(int64(len(s.GetSteps())), 1) }
