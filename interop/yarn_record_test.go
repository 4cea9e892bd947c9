//go:build interop

package interop

import (
	"bytes"
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"example.com/jobtracker/internal/hadoop/yarn/replay"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

var recordFlag = flag.Bool("record", false, "replace the recordings in internal/hadoop/yarn/replay/testdata")

// recorder is a proxy in front of a server, which keeps the calls that say something new.
type recorder struct {
	t *testing.T

	mu        sync.Mutex
	stopped   bool
	lines     []string
	lastState string
}

// record, under -record, sends clients and masters through a recorder. It is saved if the test passes.
func (c *yarnCluster) record(name string) {
	r := &recorder{t: c.t}
	if c.recorder = r; !*recordFlag {
		return
	}
	listener, server := must(net.Listen("tcp", "127.0.0.1:0")), c.Servers[0].YARNAddress
	site := filepath.Join(c.conf, "yarn-site.xml")
	check(c.t, os.WriteFile(site, bytes.ReplaceAll(must(os.ReadFile(site)), []byte(server), []byte(listener.Addr().String())), 0o666))
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go r.relay(caller, server)
		}
	}()
	c.t.Cleanup(func() {
		listener.Close()
		if r.stop(); !c.t.Failed() {
			check(c.t, os.WriteFile(filepath.Join("../internal/hadoop/yarn/replay/testdata", name+".calls"), []byte(strings.Join(r.lines, "")), 0o666))
		}
	})
}

func (r *recorder) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped = true
}

func (r *recorder) relay(caller net.Conn, address string) {
	defer caller.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	var requests sync.Map
	go func() {
		defer server.Close()
		const preamble = 7
		if _, err := io.CopyN(server, caller, preamble); err != nil {
			return
		}
		copyFrames(server, caller, func(frame []byte) {
			var header yarnpb.RpcRequestHeader
			if _, err := replay.Next(frame, &header); err == nil && header.GetCallId() >= 0 {
				requests.Store(uint32(header.GetCallId()), frame)
			}
		})
	}()
	copyFrames(caller, server, func(frame []byte) {
		var header yarnpb.RpcResponseHeader
		if _, err := replay.Next(frame, &header); err != nil {
			return
		}
		if request, asked := requests.LoadAndDelete(header.GetCallId()); asked {
			r.keep(request.([]byte), frame)
		}
	})
}

func copyFrames(to io.Writer, from io.Reader, see func([]byte)) {
	for length := make([]byte, 4); ; {
		if _, err := io.ReadFull(from, length); err != nil {
			return
		}
		frame := make([]byte, binary.BigEndian.Uint32(length))
		if _, err := io.ReadFull(from, frame); err != nil {
			return
		}
		see(frame)
		if _, err := to.Write(append(length, frame...)); err != nil {
			return
		}
	}
}

func (r *recorder) keep(request, reply []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return
	}
	e, err := replay.Decode(request, reply)
	if err != nil {
		r.t.Error(err)
		return
	}
	switch answer := e.Reply.(type) {
	case *yarnpb.GetApplicationReportResponse:
		state := fmt.Sprint(answer.ApplicationReport.ApplicationId, answer.ApplicationReport.YarnApplicationState)
		if state == r.lastState {
			return
		}
		r.lastState = state
	case *yarnpb.AllocateResponse:
		asked := e.Request.(*yarnpb.AllocateRequest)
		if len(asked.Ask)+len(asked.Release)+len(answer.AllocatedContainers)+len(answer.CompletedContainerStatuses) == 0 {
			return
		}
	}
	r.lines = append(r.lines, e.Line())
}
