package transport

import (
	"context"
	"net"
	"time"
)

type connKey struct{}

// ProbeCaller has the kernel end the connection of the request with this context once the caller's machine has not
// answered for 8 seconds. That machine answers for a process that is suspended, which a ping in HTTP would drop.
func ProbeCaller(ctx context.Context) {
	own, ok := ctx.Value(connKey{}).(*conn)
	if !ok {
		return
	}
	if tcp, ok := own.raw.(*net.TCPConn); ok {
		// If that fails, the usual probes find it out in a few minutes.
		_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: 2 * time.Second, Count: 3})
	}
}
