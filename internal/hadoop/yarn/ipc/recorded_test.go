package ipc

import (
	"bytes"
	"context"
	"encoding/hex"
	"io"
	"os"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

// The recording is a whole connection from Hadoop 3.4.2's MRAppMaster to a node, whose answers it accepted.
const (
	recordedNonce  = "FV6BL5B34RQ3HT7FJ7VNMAXI5S"
	recordedSecret = "5aa183c7301b62bf668a349b6656cfeee4f06c38d250ce4407cadb17f6d35651"
	recordedMaster = "appattempt_202612251457_0001_000001"
)

func recording(t testing.TB, name string) []byte {
	data, err := os.ReadFile("testdata/" + name)
	check(t, err)
	return data
}

// recordedNode admits only the recorded master, unless a caller has made a new proof with the secret.
func recordedNode(t *testing.T) *Server {
	mux := &Mux{}
	Register(mux, ContainerProtocol, "startContainers", func(_ context.Context, caller Caller, request *yarnpb.StartContainersRequest) (*yarnpb.StartContainersResponse, error) {
		var master yarnpb.NMTokenIdentifier
		if err := proto.Unmarshal(caller.Identifier, &master); err != nil || hadoopio.AttemptOf(master.AppAttemptId).String() != recordedMaster {
			t.Errorf("admitted %+v", caller)
		}
		response := &yarnpb.StartContainersResponse{ServicesMetaData: []*yarnpb.StringBytesMap{{Key: new("mapreduce_shuffle"), Value: []byte{0, 0, 0x4a, 0xe4}}}}
		for _, start := range request.StartContainerRequest {
			var grant yarnpb.ContainerTokenIdentifier
			if err := proto.Unmarshal(start.ContainerToken.GetIdentifier(), &grant); err != nil {
				return nil, err
			}
			response.SucceededRequests = append(response.SucceededRequests, grant.ContainerId)
		}
		return response, nil
	})
	secret, _ := hex.DecodeString(recordedSecret)
	s := NewServer(Config{Handler: mux.Handle, UserOf: func([]byte) string { return "etl" }, Password: func(_ context.Context, identifier []byte) ([]byte, error) {
		return hadoopio.Password(identifier, secret), nil
	}})
	s.newNonce = func() string { return recordedNonce }
	return s
}

func TestARecordedConnection(t *testing.T) {
	socket, sent, want := pipeTo(t, recordedNode(t)), recording(t, "master.sent"), recording(t, "master.received")
	go func() { _, _ = socket.Write(sent) }()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(socket, got); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %q, %v\nwant %q", got, err, want)
	}
}

func TestAnAnswerToAnEarlierChallengeIsRefused(t *testing.T) {
	if got := answerTo(NewServer(recordedNode(t).config), recording(t, "master.sent")); !bytes.Contains(got.Bytes(), []byte(InvalidToken)) {
		t.Errorf("got %q", got)
	}
}

func FuzzConnection(f *testing.F) {
	f.Add(recording(f, "master.sent"))
	f.Fuzz(func(t *testing.T, input []byte) {
		s := recordedNode(t)
		for out := answerTo(s, input); out.Len() > 0 && out.String() != notHTTP; {
			reply, err := readFrame(out, maxResponseBytes)
			check(t, err)
			var header yarnpb.RpcResponseHeader
			check(t, reply.decode(&header))
		}
		if holdsRoom(s) {
			t.Error("a frame's memory is still held")
		}
	})
}
