package ipc

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

func holdsRoom(s *Server) bool {
	_, total := s.limiter.usage.Held("")
	return total != share.Amount{}
}

func connectAs(t *testing.T, s *Server, user string) *Client {
	t.Helper()
	c, err := open(t.Context(), pipeTo(t, s), Identity{User: user})
	check(t, err)
	check(t, c.Call(t.Context(), ClientProtocol, "who", &text{}, &text{}))
	return c
}

func TestPastTheLimitWhoeverHasMostConnectionsLosesTheOldest(t *testing.T) {
	for name, flood := range map[string]func(*testing.T, *Server) net.Conn{
		"a user's":    func(t *testing.T, s *Server) net.Conn { return connectAs(t, s, "etl").socket },
		"silent ones": func(t *testing.T, s *Server) net.Conn { return pipeTo(t, s) },
	} {
		synctest.Test(t, func(t *testing.T) {
			s := NewServer(testConfig())
			s.connections = share.NewConnections(8)
			early, oldest := connectAs(t, s, "analyst"), flood(t, s)
			for range 20 {
				synctest.Wait()
				flood(t, s)
			}
			synctest.Wait()
			began := time.Now()
			if _, err := oldest.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || time.Since(began) != 0 {
				t.Errorf("the oldest of %s got %v after %v, want a close at once", name, err, time.Since(began))
			}
			check(t, early.Call(t.Context(), ClientProtocol, "who", &text{}, &text{}))
			connectAs(t, s, "newcomer")
		})
	}
}

func TestLargeFramesWaitOnlyForTheirUsersOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, large := NewServer(testConfig()), &text{Value: new(strings.Repeat("x", smallFrameBytes))}
		var holders []*Client
		for range largeFramesBytes/MaxRequestBytes + 1 {
			holder := connectAs(t, s, "etl")
			_, err := holder.socket.Write(binary.BigEndian.AppendUint32(nil, MaxRequestBytes))
			check(t, err)
			holders = append(holders, holder)
			synctest.Wait()
		}
		own, answered, began := connectAs(t, s, "etl"), make(chan error, 1), time.Now()
		go func() { answered <- own.Call(t.Context(), ClientProtocol, "who", large, &text{}) }()
		check(t, connectAs(t, s, "analyst").Call(t.Context(), ClientProtocol, "who", large, &text{}))
		if synctest.Wait(); len(answered) > 0 {
			t.Error("a large frame was read with no memory for it")
		}
		for _, holder := range holders {
			holder.Close()
		}
		if check(t, <-answered); time.Since(began) != 0 {
			t.Errorf("the calls waited %v", time.Since(began))
		}
	})
}

func TestRepliesThatAUserLeavesUnreadTakeOnlyTheirShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := testConfig()
		usual := config.Handler
		list, _ := proto.Marshal(&text{Value: new(strings.Repeat("x", 8<<20))})
		config.Handler = func(ctx context.Context, call Call) ([]byte, error) {
			if call.Method == "list" {
				return list, nil
			}
			return usual(ctx, call)
		}
		s, own := NewServer(config), []*Client{}
		for range 12 {
			c := connectAs(t, s, "etl")
			header := &yarnpb.RpcRequestHeader{RpcKind: yarnpb.RpcKind_RPC_PROTOCOL_BUFFER.Enum(), CallId: new(int32(9)), ClientId: []byte("id")}
			named := &yarnpb.RequestHeader{MethodName: new("list"), DeclaringClassProtocolName: new(ClientProtocol), ClientProtocolVersion: new(uint64(1))}
			check(t, writeFrame(c.socket, []proto.Message{header, named, &text{}}))
			own = append(own, c)
		}
		synctest.Wait()
		wantError(t, connectAs(t, s, "etl").Call(t.Context(), ClientProtocol, "list", &text{}, &text{}), Retriable, "would pass their share")
		check(t, connectAs(t, s, "analyst").Call(t.Context(), ClientProtocol, "list", &text{}, &text{}))
		for _, c := range own {
			c.Close()
		}
		if synctest.Wait(); holdsRoom(s) {
			t.Error("the memory of a reply is still held")
		}
	})
}
