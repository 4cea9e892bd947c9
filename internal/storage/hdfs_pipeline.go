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
	// A data node has probeTimeout to accept a connection, and is not probed again for probeLife.
	probeTimeout = 3 * time.Second
	probeLife    = 10 * time.Second
	// frameHeaderBytes is the length that precedes each message of Hadoop's RPC.
	frameHeaderBytes = 4
	// The pauses before a call is sent again add up to 13 s, which is about what Hadoop's client
	// allows, and well within nameNodeTimeout.
	firstResendPause = 25 * time.Millisecond
	lastResendPause  = 6400 * time.Millisecond
)

// The numbers of fields in Hadoop's messages.
const (
	methodField    = 1 // of a request's header
	exceptionField = 4 // of a reply's header
	resultField    = 1 // of the reply to complete
	blockField     = 1 // of the reply to addBlock
	locationField  = 3 // of a block
	nodeIDField    = 1 // of a location
	ipField        = 1 // of a node's ID, as are the next two
	hostField      = 2
	portField      = 4
)

// pipelineConn is a connection to a name node that does two things for writers which the library
// does not. The library makes one call at a time.
//
// A name node goes on offering a dead data node for over ten minutes. Hadoop's client then asks for
// the block again without it, but the library cannot, so each write that was given that node would fail.
// Here such nodes are left out of new blocks, and the name node later makes up the missing replica.
//
// A name node neither adds a block nor completes a file until the data nodes have reported the blocks
// before. The call must then be made again as it was, but the library has by then forgotten which
// block it wrote last. Here the same bytes are sent again.
type pipelineConn struct {
	net.Conn
	useHostNames bool
	probes       map[string]probe

	method string
	call   []byte // an addBlock or a complete whose reply is still to be read
	reply  bytes.Buffer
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
	c.method, c.call = string(fieldOf(header, methodField)), nil
	if c.method == "addBlock" || c.method == "complete" {
		c.call = bytes.Clone(call)
	}
	return c.Conn.Write(call)
}

func (c *pipelineConn) Read(b []byte) (int, error) {
	if call := c.call; call != nil {
		c.call = nil
		reply, err := c.finalReply(call)
		if err != nil {
			return 0, err
		}
		if c.method == "addBlock" {
			reply = c.withoutDeadNodes(reply)
		}
		c.reply.Write(binary.BigEndian.AppendUint32(nil, uint32(len(reply))))
		c.reply.Write(reply)
	}
	if c.reply.Len() > 0 {
		return c.reply.Read(b)
	}
	return c.Conn.Read(b)
}

// finalReply reads the reply to call, which it sends again while the name node waits for its data nodes.
func (c *pipelineConn) finalReply(call []byte) ([]byte, error) {
	for pause := firstResendPause; ; pause *= 2 {
		var length uint32
		var reply bytes.Buffer
		if err := binary.Read(c.Conn, binary.BigEndian, &length); err != nil {
			return nil, err
		}
		if _, err := io.CopyN(&reply, c.Conn, int64(length)); err != nil {
			return nil, err
		}
		if pause > lastResendPause || !c.saysNotYet(reply.Bytes()) {
			return reply.Bytes(), nil
		}
		time.Sleep(pause)
		if _, err := c.Conn.Write(call); err != nil {
			return nil, err
		}
	}
}

func (c *pipelineConn) saysNotYet(reply []byte) bool {
	header, rest := cutMessage(reply)
	if c.method == "addBlock" {
		return bytes.HasSuffix(fieldOf(header, exceptionField), []byte(".NotReplicatedYetException"))
	}
	body, _ := cutMessage(rest)
	return bytes.Equal(fieldOf(body, resultField), []byte{0})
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
		found[i] = c.probes[address]
		if time.Since(found[i].at) > probeLife {
			dials.Go(func() {
				conn, err := net.DialTimeout("tcp", address, probeTimeout)
				found[i] = probe{alive: err == nil, at: time.Now()}
				if err == nil {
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
