package metrics

import (
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/control/quota"
	"example.com/jobtracker/internal/daemon/exporter"
)

var poolNames = map[fsm.Pool]string{fsm.Jobs: "jobs", fsm.Files: "files", fsm.Keys: "keys", fsm.Requests: "requests", fsm.ReservedIDs: "reserved_ids", fsm.Deliveries: "deliveries"}

// WatchShares shows, on the leader, how full each pool is, and what its largest user holds.
func (m *Metrics) WatchShares(machine *fsm.Machine, limiter *quota.Limiter, leads func() bool) {
	m.registry.MustRegister(exporter.Collector(func(s exporter.Sink) {
		if !leads() {
			return
		}
		view := machine.View()
		limits, _ := limiter.Limits()
		for pool, name := range poolNames {
			var largest share.Amount
			var holder string
			for user := range view.Consumers() {
				if own, _ := view.Consumed(user, pool); own.Bytes > largest.Bytes {
					largest, holder = own, user
				}
			}
			_, total := view.Consumed("", pool)
			s.Gauge("share_used_bytes", "What all users hold of a pool.", total.Bytes, "pool", name)
			s.Gauge("share_limit_bytes", "The size of a pool, which follows the servers' disks.", limits[pool].Limit.Bytes, "pool", name)
			s.Gauge("share_largest_bytes", "What the user who holds most of a pool holds.", largest.Bytes, "pool", name, "user", holder)
		}
	}))
}
