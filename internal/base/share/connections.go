package share

import (
	"container/list"
	"net"
	"sync"
)

// Connections bounds a listener's connections. Past the limit it closes the oldest of whoever holds most,
// so a newcomer always gets in. A connection counts against its host until it proves whose it is.
// It is safe for concurrent use.
type Connections struct {
	limit Amount

	mu     sync.Mutex
	ledger Ledger
	// byHolder has each holder's connections, oldest first.
	byHolder map[string]*list.List
	places   map[net.Conn]place
}

type place struct {
	holder  string
	element *list.Element
}

// NewConnections returns an empty table.
func NewConnections(limit int64) *Connections {
	return &Connections{limit: Amount{Items: limit}, byHolder: map[string]*list.List{}, places: map[net.Conn]place{}}
}

// Add counts a new connection, and closes another if there is no room. Remove it once it has ended.
func (c *Connections) Add(conn net.Conn) {
	host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.insert(conn, "host "+host)
	if holder, over := c.ledger.MustGiveUp(c.limit); over {
		oldest := c.byHolder[holder].Front().Value.(net.Conn)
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
	if c.byHolder[holder] == nil {
		c.byHolder[holder] = list.New()
	}
	c.places[conn] = place{holder, c.byHolder[holder].PushBack(conn)}
	c.ledger.Add(holder, One(0))
}

func (c *Connections) remove(conn net.Conn) (found bool) {
	at, found := c.places[conn]
	if !found {
		return false
	}
	delete(c.places, conn)
	c.ledger.Release(at.holder, One(0))
	c.byHolder[at.holder].Remove(at.element)
	if c.byHolder[at.holder].Len() == 0 {
		delete(c.byHolder, at.holder)
	}
	return true
}
