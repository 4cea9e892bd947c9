// Package wirepb is the protocol between servers and node managers. It is no public interface.
package wirepb

import "time"

// ReturnSpread, for each step of Orders.Pace past the first, is the time over which nodes spread their return
// after a stream has ended. Thousands at once would keep a new leader from its heartbeats, and unseat it.
const ReturnSpread = 300 * time.Millisecond
