package snapshotfile

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/statepb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func jobRecord(job *statepb.Job) *statepb.Record {
	return &statepb.Record{Kind: &statepb.Record_Job{Job: job}}
}

// manyJobs is more than the decoder may be ahead by.
func manyJobs(t *testing.T) (records []*statepb.Record, snapshot []byte) {
	for seq := range uint64(batchRecords*(batchesAhead+3) + 1) {
		records = append(records, jobRecord(&statepb.Job{Profile: &statepb.JobProfile{Seq: seq}, Status: &statepb.JobStatus{State: api.Job_PREP, Held: seq%2 == 1}}))
	}
	fromLaterBuild := proto.CloneOf(records[0].GetJob())
	fromLaterBuild.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 7))
	records = append(records, jobRecord(fromLaterBuild), jobRecord(&statepb.Job{Status: &statepb.JobStatus{Queue: "q"}}),
		&statepb.Record{Kind: &statepb.Record_Task{Task: &statepb.Task{Job: 4}}})
	var file bytes.Buffer
	if size, _, err := Write(&file, 3, slices.Values(records)); err != nil || size != int64(file.Len()) {
		t.Fatalf("wrote %d of %d bytes: %v", size, file.Len(), err)
	}
	return records, file.Bytes()
}

func each(t *testing.T, snapshot []byte, load func(*statepb.Record) error) error {
	reader, err := Open(bytes.NewReader(snapshot))
	if err != nil || reader.Version != 3 {
		t.Fatalf("opened %+v: %v", reader, err)
	}
	return reader.Each(load)
}

func TestRecordsComeBackInOrderAndLikeStatusesAreShared(t *testing.T) {
	written, snapshot := manyJobs(t)
	var read []*statepb.Record
	if err := each(t, snapshot, func(record *statepb.Record) error { read = append(read, record); return nil }); err != nil {
		t.Fatal(err)
	}
	if !slices.EqualFunc(written, read, func(a, b *statepb.Record) bool { return proto.Equal(a, b) }) {
		t.Fatalf("the %d records read differ from the %d written", len(read), len(written))
	}
	if read[0].GetJob().Status != read[2].GetJob().Status {
		t.Error("two like jobs have a status each")
	}
}

func TestTheLoadersErrorStopsTheDecoder(t *testing.T) {
	_, snapshot := manyJobs(t)
	refusal, calls := errors.New("refused"), 0
	if err := each(t, snapshot, func(*statepb.Record) error { calls++; return refusal }); !errors.Is(err, refusal) || calls != 1 {
		t.Fatalf("got %v after %d calls", err, calls)
	}
}

func TestDamageAfterManyRecordsIsReported(t *testing.T) {
	_, snapshot := manyJobs(t)
	flipped := bytes.Clone(snapshot)
	flipped[len(flipped)-1] ^= 1
	for name, damaged := range map[string][]byte{"cut": snapshot[:len(snapshot)-40], "flipped": flipped, "longer": append(bytes.Clone(snapshot), 0)} {
		if err := each(t, damaged, func(*statepb.Record) error { return nil }); err == nil {
			t.Errorf("a snapshot that was %s passed", name)
		}
	}
}
