package calendar

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
)

// ForSlot returns a streaming job's spec with the time of its slot in its paths, since no two runs can have one output folder.
func ForSlot(spec *api.JobSpec, by *api.ScheduledBy) *api.JobSpec {
	if by == nil || spec.GetStreaming() == nil {
		return spec
	}
	date, _, _ := strings.Cut(by.ScheduledAt, "T")
	// Hadoop's file systems take no colon in a name.
	marks := strings.NewReplacer("@SCHEDULED_DATE@", date, "@SCHEDULED_AT@", strings.ReplaceAll(by.ScheduledAt, ":", ""))
	spec = proto.CloneOf(spec)
	settings := spec.GetStreaming().Settings
	for _, name := range []string{"mapreduce.input.fileinputformat.inputdir", "mapreduce.output.fileoutputformat.outputdir"} {
		settings[name] = marks.Replace(settings[name])
	}
	return spec
}
