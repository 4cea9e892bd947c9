//go:build linux

package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

const (
	// callTimeout is for calls that should simply succeed.
	callTimeout = 30 * time.Second
	// failoverCallTimeout is for calls through a failover, where one that was lost must not hide the recovery.
	failoverCallTimeout = 100 * time.Millisecond
)

// request is one HTTP call: a POST of JSON, or with no body a GET.
type request struct {
	address, path, body string
	token               string
	tls                 *tls.Config
}

// caller repeats a request on one HTTP/1.1 connection. It is the load generator for every system, and
// writes prepared bytes because an http.Client would take as much of the shared CPUs as a server does.
type caller struct {
	request
	message []byte
	conn    net.Conn
	reader  *bufio.Reader
	reply   bytes.Buffer
}

func (r request) caller() *caller {
	method, headers := http.MethodGet, ""
	if r.body != "" {
		method, headers = http.MethodPost, fmt.Sprintf("Content-Type: application/json\r\nContent-Length: %d\r\n", len(r.body))
	}
	if r.token != "" {
		headers += "Authorization: Bearer " + r.token + "\r\n"
	}
	return &caller{request: r, message: fmt.Appendf(nil, "%s %s HTTP/1.1\r\nHost: %s\r\n%s\r\n%s", method, r.path, r.address, headers, r.body)}
}

// into makes the call once, and decodes its reply.
func (r request) into(reply any) error {
	c := r.caller()
	defer c.close()
	if err := c.call(callTimeout); err != nil {
		return err
	}
	return json.Unmarshal(c.reply.Bytes(), reply)
}

// call fails on any status but 200. After a broken connection, the next call makes another.
func (c *caller) call(within time.Duration) error {
	status, err := c.exchange(time.Now().Add(within))
	if err != nil {
		c.close()
	}
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("%s: status %d: %.300s", c.path, status, c.reply.Bytes())
	}
	return err
}

func (c *caller) exchange(deadline time.Time) (status int, err error) {
	if c.conn == nil {
		conn, err := (&net.Dialer{Deadline: deadline}).Dial("tcp", c.address)
		if err != nil {
			return 0, err
		}
		if c.tls != nil {
			conn = tls.Client(conn, c.tls)
		}
		c.conn, c.reader = conn, bufio.NewReader(conn)
	}
	if err := c.conn.SetDeadline(deadline); err != nil {
		return 0, err
	}
	if _, err := c.conn.Write(c.message); err != nil {
		return 0, err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	c.reply.Reset()
	_, err = io.Copy(&c.reply, response.Body)
	if response.Close {
		c.close()
	}
	return response.StatusCode, err
}

func (c *caller) close() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}
