package leader

import "example.com/jobtracker/internal/control/scheduler"

// host puts what gossip knows of a node's host in the scheduler's terms.
func (t *Term) host(nodeID string) (scheduler.Host, bool) {
	usage := t.Member(nodeID).Host
	return scheduler.Host{
		IdleMilliCPU: int64((float64(usage.CPUs) - usage.Load) * 1000),
		FreeMemory:   usage.FreeMemoryBytes,
		FreeDisk:     usage.FreeDiskBytes,
		MeasuredAt:   t.clockBase + usage.MeasuredAt.Sub(t.began).Milliseconds(),
	}, !usage.MeasuredAt.IsZero()
}
