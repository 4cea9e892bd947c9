package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/membership"
)

// WatchHostUsage adds what gossip knows of each node's host, beside the ledger's room there. It needs no leader.
func (m *Metrics) WatchHostUsage(machine *fsm.Machine, usageOf func(nodeID string) membership.HostUsage) {
	m.registry.MustRegister(hostUsageCollector{machine, usageOf})
}

type hostUsageCollector struct {
	machine *fsm.Machine
	usageOf func(nodeID string) membership.HostUsage
}

// Describe describes nothing, since which series exist depends on the nodes.
func (hostUsageCollector) Describe(chan<- *prometheus.Desc) {}

func (c hostUsageCollector) Collect(out chan<- prometheus.Metric) {
	// Each is described once, since there may be thousands of nodes.
	gauge := func(name, help string) func(node string, value float64) {
		desc := prometheus.NewDesc("jobtracker_"+name, help, []string{"node"}, nil)
		return func(node string, value float64) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, node)
		}
	}
	ledgerCPUs := gauge("ledger_free_cpus", "A node's CPUs that no task has asked for.")
	ledgerMemory := gauge("ledger_free_memory_bytes", "A node's memory that no task has asked for.")
	memory := gauge("host_free_memory_bytes", "Memory that is really free on a node's host, by gossip.")
	disk := gauge("host_free_disk_bytes", "Free space on the fuller of a node's disks, by gossip.")
	load := gauge("host_load_per_cpu", "The load average of a node's host over a minute, for each of its CPUs, by gossip.")
	age := gauge("host_usage_age_seconds", "The time since the figures of a node's host were measured.")
	for node := range c.machine.View().Nodes() {
		if !node.Present() {
			continue
		}
		name, free := node.Info.Name, node.Free()
		ledgerCPUs(name, float64(free.MilliCPU)/1000)
		ledgerMemory(name, float64(free.Memory))
		if usage := c.usageOf(node.Info.Id); !usage.MeasuredAt.IsZero() {
			memory(name, float64(usage.FreeMemoryBytes))
			disk(name, float64(usage.FreeDiskBytes))
			load(name, usage.Load/float64(usage.CPUs))
			age(name, time.Since(usage.MeasuredAt).Seconds())
		}
	}
}
