package storage

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// A data node has probeTimeout to accept a connection, and the verdict holds for probeLife.
	probeTimeout = 3 * time.Second
	probeLife    = 10 * time.Second
	// frameHeaderBytes is the length that precedes each message of Hadoop's RPC.
	frameHeaderBytes = 4
)

// The numbers of fields in Hadoop's messages.
const (
	methodField   = 1 // of a request's header
	blockField    = 1 // of the reply to addBlock
	locationField = 3 // of a block
	nodeIDField   = 1 // of a location
	ipField       = 1 // of a node's ID, as are the next two
	hostField     = 2
	portField     = 4
)

// pipelineConn is a connection to a name node that leaves dead data nodes out of new blocks.
//
// A name node goes on offering a dead data node for over ten minutes. Hadoop's client then asks for
// the block again without it, but the library cannot, so each write that was given that node would fail.
// The name node later makes up the missing replica. The library makes one call at a time.
type pipelineConn struct {
	net.Conn
	useHostNames bool
	probes       map[string]probe

	addingBlock bool
	reply       bytes.Buffer
}

type probe struct {
	alive bool
	at    time.Time
}

func dialNameNode(ctx context.Context, network, address string, useHostNames bool) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &pipelineConn{Conn: conn, useHostNames: useHostNames, probes: map[string]probe{}}, nil
}

// Write is given a whole call: its length, the RPC's header, the request's header and the request.
func (c *pipelineConn) Write(call []byte) (int, error) {
	_, rest := cutMessage(call[min(len(call), frameHeaderBytes):])
	header, _ := cutMessage(rest)
	c.addingBlock = string(fieldOf(header, methodField)) == "addBlock"
	return c.Conn.Write(call)
}

func (c *pipelineConn) Read(b []byte) (int, error) {
	if c.addingBlock {
		c.addingBlock = false
		var length uint32
		var frame bytes.Buffer
		if err := binary.Read(c.Conn, binary.BigEndian, &length); err != nil {
			return 0, err
		}
		if _, err := io.CopyN(&frame, c.Conn, int64(length)); err != nil {
			return 0, err
		}
		reply := c.withoutDeadNodes(frame.Bytes())
		c.reply.Write(binary.BigEndian.AppendUint32(nil, uint32(len(reply))))
		c.reply.Write(reply)
	}
	if c.reply.Len() > 0 {
		return c.reply.Read(b)
	}
	return c.Conn.Read(b)
}

// withoutDeadNodes changes only a reply whose data nodes are some alive and some dead.
func (c *pipelineConn) withoutDeadNodes(reply []byte) []byte {
	header, rest := cutMessage(reply)
	body, _ := cutMessage(rest)
	block := fieldsOf(fieldOf(body, blockField))
	var addresses []string
	for _, f := range block {
		if f.number == locationField {
			addresses = append(addresses, c.addressOf(f.value))
		}
	}
	c.probe(addresses)
	dead := func(address string) bool { return !c.probes[address].alive }
	if alive := slices.DeleteFunc(slices.Clone(addresses), dead); len(alive) == 0 || len(alive) == len(addresses) {
		return reply
	}
	var kept []byte
	for _, f := range block {
		if f.number != locationField || !dead(c.addressOf(f.value)) {
			kept = append(kept, f.whole...)
		}
	}
	body = protowire.AppendBytes(protowire.AppendTag(nil, blockField, protowire.BytesType), kept)
	return protowire.AppendBytes(protowire.AppendBytes(nil, header), body)
}

func (c *pipelineConn) addressOf(location []byte) string {
	id := fieldOf(location, nodeIDField)
	host := fieldOf(id, ipField)
	if c.useHostNames {
		host = fieldOf(id, hostField)
	}
	port, _ := protowire.ConsumeVarint(fieldOf(id, portField))
	return net.JoinHostPort(string(host), strconv.FormatUint(port, 10))
}

func (c *pipelineConn) probe(addresses []string) {
	found := make([]probe, len(addresses))
	var dials sync.WaitGroup
	for i, address := range addresses {
		if found[i] = c.probes[address]; time.Since(found[i].at) > probeLife {
			dials.Go(func() {
				conn, err := net.DialTimeout("tcp", address, probeTimeout)
				if found[i] = (probe{alive: err == nil, at: time.Now()}); err == nil {
					conn.Close()
				}
			})
		}
	}
	dials.Wait()
	for i, address := range addresses {
		c.probes[address] = found[i]
	}
}

// cutMessage takes a message that its length precedes. It gives nothing if there is none.
func cutMessage(data []byte) (message, rest []byte) {
	message, n := protowire.ConsumeBytes(data)
	if n < 0 {
		return nil, nil
	}
	return message, data[n:]
}

// wireField is one field of a protobuf message. The library does not export its messages.
type wireField struct {
	number       protowire.Number
	whole, value []byte
}

// fieldsOf gives nothing for a message that is malformed.
func fieldsOf(message []byte) (fields []wireField) {
	for len(message) > 0 {
		number, kind, n := protowire.ConsumeField(message)
		if n < 0 {
			return nil
		}
		_, _, tagBytes := protowire.ConsumeTag(message)
		f := wireField{number: number, whole: message[:n], value: message[tagBytes:n]}
		if kind == protowire.BytesType {
			f.value, _ = cutMessage(f.value)
		}
		fields, message = append(fields, f), message[n:]
	}
	return fields
}

func fieldOf(message []byte, number protowire.Number) []byte {
	for _, f := range fieldsOf(message) {
		if f.number == number {
			return f.value
		}
	}
	return nil
}
