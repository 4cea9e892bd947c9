package rpc

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
)

func TestABinaryRequestIsUnderstoodWholeOrRefused(t *testing.T) {
	varint := func(number protowire.Number) []byte {
		return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), 1)
	}
	for want, change := range map[string]func(*api.JobSpec){
		"": func(*api.JobSpec) {},
		"unknown field 999 in jobtracker.v1.JobSpec":   func(s *api.JobSpec) { s.ProtoReflect().SetUnknown(varint(999)) },
		"unknown field 9 in jobtracker.v1.Command":     func(s *api.JobSpec) { s.GetCommand().ProtoReflect().SetUnknown(varint(9)) },
		"unknown field 8 in jobtracker.v1.Array.Range": func(s *api.JobSpec) { s.Array.Ranges[1].ProtoReflect().SetUnknown(varint(8)) },
		// These numbers are known, with other types.
		"unknown field 1 in jobtracker.v1.JobSpec":  func(s *api.JobSpec) { s.ProtoReflect().SetUnknown(varint(1)) },
		"unknown field 13 in jobtracker.v1.JobSpec": func(s *api.JobSpec) { s.ProtoReflect().SetUnknown(varint(13)) },
	} {
		spec := &api.JobSpec{
			Name: "n", Priority: api.Priority_HIGH, Hold: true, Env: map[string]string{"A": "b"}, Timeout: durationpb.New(1),
			Kind:      &api.JobSpec_Command{Command: &api.Command{Argv: []string{"true"}}},
			Resources: &api.Resources{Cpus: 0.5, Counts: map[string]int64{"licences": 2}},
			Array:     &api.Array{Ranges: []*api.Array_Range{{First: 1, Last: 2}, {First: 5, Last: 6}}},
		}
		change(spec)
		sent, got := &api.SubmitJobsRequest{Jobs: []*api.SubmitJobRequest{{}, {Spec: spec}}}, &api.SubmitJobsRequest{}
		data, err := proto.Marshal(sent)
		if err != nil {
			t.Fatal(err)
		}
		err = strictProto(data, got)
		if want == "" && (err != nil || !proto.Equal(got, sent)) || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}
