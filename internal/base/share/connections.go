package share

import (
	"net"
	"slices"
	"sync"
)

// Connections bounds a listener's connections. Past the limit it closes the oldest of whoever holds most,
// so a newcomer always gets in. A connection counts against its host until it proves whose it is.
// It is safe for concurrent use.
type Connections struct {
	limit Amount

	mu    sync.Mutex
	usage Usage
	// byHolder has each holder's connections, oldest first.
	byHolder map[string][]net.Conn
	holderOf map[net.Conn]string
}

// NewConnections returns an empty table.
func NewConnections(limit int64) *Connections {
	return &Connections{limit: Amount{Items: limit}, byHolder: map[string][]net.Conn{}, holderOf: map[net.Conn]string{}}
}

// Add counts a new connection, and closes another if there is no room. Remove it once it has ended.
func (c *Connections) Add(conn net.Conn) {
	host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.insert(conn, "host "+host)
	if holder, over := c.usage.MustGiveUp(c.limit); over {
		oldest := c.byHolder[holder][0]
		c.remove(oldest)
		_ = oldest.Close() // Its client takes this for a server that has restarted.
	}
}

// Assign counts a connection against a user from now on.
func (c *Connections) Assign(conn net.Conn, user string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.remove(conn) {
		c.insert(conn, "user "+user)
	}
}

// Remove undoes Add.
func (c *Connections) Remove(conn net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(conn)
}

func (c *Connections) insert(conn net.Conn, holder string) {
	c.byHolder[holder] = append(c.byHolder[holder], conn)
	c.holderOf[conn] = holder
	c.usage.Add(holder, One(0))
}

func (c *Connections) remove(conn net.Conn) (found bool) {
	holder, found := c.holderOf[conn]
	if !found {
		return false
	}
	delete(c.holderOf, conn)
	c.usage.Release(holder, One(0))
	c.byHolder[holder] = slices.DeleteFunc(c.byHolder[holder], func(other net.Conn) bool { return other == conn })
	if len(c.byHolder[holder]) == 0 {
		delete(c.byHolder, holder)
	}
	return true
}
