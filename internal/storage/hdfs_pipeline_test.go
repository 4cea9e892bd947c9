package storage

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

func rpcFrame(messages ...[]byte) []byte {
	var frame []byte
	for _, message := range messages {
		frame = protowire.AppendBytes(frame, message)
	}
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)
}

func textField(number protowire.Number, text string) []byte {
	return protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), text)
}

func TestACallIsSentAgainUntilTheDataNodesHaveReported(t *testing.T) {
	const callID, success, failure = "\x08\x07", "\x10\x00", "\x10\x01"
	answer := func(body string) []byte { return rpcFrame([]byte(callID+success), []byte(body)) }
	refusal := func(class string) []byte { return rpcFrame(append([]byte(callID+failure), textField(4, class)...)) }
	notYet, quota := refusal("org.apache.hadoop.hdfs.server.namenode.NotReplicatedYetException"), refusal("org.apache.hadoop.hdfs.protocol.DSQuotaExceededException")
	block, no, yes := answer("\x0a\x02\x10\x00"), answer("\x08\x00"), answer("\x08\x01")
	for name, c := range map[string]struct {
		method  string
		replies [][]byte // the last is repeated
		calls   int
	}{
		"a block at once":         {"addBlock", [][]byte{block}, 1},
		"a block after a wait":    {"addBlock", [][]byte{notYet, notYet, block}, 3},
		"a block never":           {"addBlock", [][]byte{notYet}, 10},
		"a block refused":         {"addBlock", [][]byte{quota}, 1},
		"the end at once":         {"complete", [][]byte{yes}, 1},
		"the end after a wait":    {"complete", [][]byte{no, yes}, 2},
		"the end never":           {"complete", [][]byte{no}, 10},
		"the end refused":         {"complete", [][]byte{no, quota}, 2},
		"a no to some other call": {"delete", [][]byte{no}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				call := rpcFrame([]byte(callID), textField(1, c.method), textField(1, "/the/file"))
				near, far := net.Pipe()
				calls := make(chan int)
				go func() {
					n := 0
					for got := make([]byte, len(call)); ; n++ {
						if _, err := io.ReadFull(far, got); err != nil {
							break
						}
						if !bytes.Equal(got, call) {
							t.Errorf("call %d is %q, not %q", n, got, call)
						}
						_, _ = far.Write(c.replies[min(n, len(c.replies)-1)])
					}
					calls <- n
				}()
				conn := &pipelineConn{Conn: near, probes: map[string]probe{}}
				_ = conn.SetDeadline(time.Now().Add(nameNodeTimeout - probeTimeout))
				want := c.replies[len(c.replies)-1]
				got := make([]byte, len(want))
				_, err := conn.Write(call)
				if err == nil {
					_, err = io.ReadFull(conn, got)
				}
				conn.Close()
				if n := <-calls; err != nil || !bytes.Equal(got, want) || n != c.calls {
					t.Errorf("after %d calls: %q, %v; want %d and %q", n, got, err, c.calls, want)
				}
			})
		})
	}
}
