package snapshotfile

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/statepb"
)

// The numbers of Record.job, Job.profile and Job.status.
const jobField, profileField, statusField = 4, 1, 2

// maxStatuses bounds the decoder's cache; a full one starts over.
const maxStatuses = 4096

// decoder decodes the status that like jobs have while they wait only once. That is most of what a backlog takes in memory.
type decoder struct {
	statuses map[string]*statepb.JobStatus
}

func (d *decoder) decode(data []byte) (*statepb.Record, error) {
	record := &statepb.Record{}
	both, afterJob := cutField(data, jobField)
	profile, afterProfile := cutField(both, profileField)
	status, afterStatus := cutField(afterProfile, statusField)
	if profile == nil || status == nil || len(afterJob)+len(afterStatus) > 0 {
		if err := proto.Unmarshal(data, record); err != nil {
			return nil, err
		}
		return record, nil
	}
	job := &statepb.Job{Profile: &statepb.JobProfile{}, Status: d.statuses[string(status)]}
	if err := proto.Unmarshal(profile, job.Profile); err != nil {
		return nil, err
	}
	if job.Status == nil {
		job.Status = &statepb.JobStatus{}
		if err := proto.Unmarshal(status, job.Status); err != nil {
			return nil, err
		}
		d.putBounded(status, job.Status)
	}
	record.Kind = &statepb.Record_Job{Job: job}
	return record, nil
}

func (d *decoder) putBounded(encoded []byte, status *statepb.JobStatus) {
	if status.State != api.Job_PREP || len(status.Awaited) > 0 {
		return
	}
	if d.statuses == nil || len(d.statuses) >= maxStatuses {
		d.statuses = map[string]*statepb.JobStatus{}
	}
	d.statuses[string(encoded)] = status
}

// cutField returns the value of a message's first field and what follows it, or nil if that is not the wanted one.
func cutField(message []byte, wanted protowire.Number) (value, rest []byte) {
	number, kind, tagBytes := protowire.ConsumeTag(message)
	if number != wanted || kind != protowire.BytesType {
		return nil, nil
	}
	value, valueBytes := protowire.ConsumeBytes(message[tagBytes:])
	if valueBytes < 0 {
		return nil, nil
	}
	return value, message[tagBytes+valueBytes:]
}
