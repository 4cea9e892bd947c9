package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/daemon/exporter"
	"example.com/jobtracker/membership"
)

func (c Server) collectState(s exporter.Sink) {
	view, term := c.Machine.View(), c.Leadership.Term()
	meta := view.Meta()
	s.Counter("submissions_total", "Jobs accepted.", meta.Submissions)
	for outcome, n := range meta.SubmissionsByOutcome {
		s.Counter("submission_outcomes_total", "Submissions by outcome.", n, "outcome", outcome)
	}
	s.Counter("attempts_started_total", "Attempts placed on nodes.", meta.AttemptsStarted)
	for outcome, n := range meta.AttemptsByOutcome {
		s.Counter("attempts_ended_total", "Attempts by outcome.", n, "outcome", outcome)
	}
	for state := api.Job_RUNNING; state <= api.Job_KILLED; state++ {
		s.Gauge("jobs", "Jobs that are kept.", view.JobsInState(state), "state", state.String())
	}
	for _, q := range view.Queues().Ordered {
		use := view.QueueUse(q.Name, "")
		s.Counter("queue_submissions_total", "Jobs accepted by a queue.", meta.SubmissionsByQueue[q.Name], "queue", q.Name)
		s.Gauge("queue_running_jobs", "Running jobs in a queue and below.", use.RunningJobs, "queue", q.Name)
		s.Gauge("queue_waiting_jobs", "Jobs that have not started in a queue and below.", use.WaitingJobs, "queue", q.Name)
		s.Resources("queue_used", "in use by a queue and below.", use.Used, "queue", q.Name)
	}
	s.Resources("capacity", "of the nodes that are not lost or gone.", view.Capacity())
	nodes := map[string]int64{"ready": 0, "lost": 0, "unhealthy": 0, "quarantined": 0, "disconnected": 0}
	for node := range view.Nodes() {
		// Only the leader has the nodes' streams, so the others go by gossip.
		connected := c.Member(node.Info.Id).State == membership.Alive
		if term != nil {
			connected = term.Connected(node.Info.Id)
		}
		state, _ := scheduler.NodeState(node, connected)
		nodes[state]++
	}
	for state, n := range nodes {
		s.Gauge("nodes", "Nodes by state.", n, "state", state)
	}
	s.Gauge("cluster_version", "The version at which the log and snapshots are written.", int64(meta.ClusterVersion))
	s.Gauge("staged_files", "Files held for jobs.", int64(view.FileCount()))
	s.Gauge("outbox_deliveries", "Webhooks and archive writes that are not done.", int64(view.OutboxSize()))
	var waited int64
	for oldest := range view.Outbox(0) {
		waited = int64(max(time.Since(time.UnixMicro(oldest.Event.WallMicros)), 0) / time.Second)
		break
	}
	s.Gauge("outbox_oldest_seconds", "How long the oldest of those has waited.", waited)
}

var poolNames = map[fsm.Pool]string{fsm.Jobs: "jobs", fsm.Files: "files", fsm.Keys: "keys", fsm.Requests: "requests", fsm.ReservedIDs: "reserved_ids", fsm.Deliveries: "deliveries", fsm.Schedules: "schedules"}

// collectShares sends how full each pool is, and what its largest user takes of it.
func (c Server) collectShares(s exporter.Sink) {
	view := c.Machine.View()
	limits := c.Quota.Limits()
	for pool, name := range poolNames {
		var largest share.Amount
		var largestUser string
		for user := range view.Consumers() {
			if own, _ := view.Consumed(user, pool); own.Bytes > largest.Bytes {
				largest, largestUser = own, user
			}
		}
		_, total := view.Consumed("", pool)
		s.Gauge("share_used_bytes", "What all users hold of a pool.", total.Bytes, "pool", name)
		s.Gauge("share_limit_bytes", "The size of a pool, which follows the servers' disks.", limits[pool].Limit.Bytes, "pool", name)
		s.Gauge("share_largest_bytes", "What the user who holds most of a pool holds.", largest.Bytes, "pool", name, "user", largestUser)
	}
}

// collectHosts sends what gossip knows of each node's host, beside the ledger's room there. It needs no leader.
func (c Server) collectHosts(out exporter.Sink) {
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
	for node := range c.Machine.View().Nodes() {
		if !node.Present() {
			continue
		}
		name, free := node.Info.Name, node.Free()
		ledgerCPUs(name, float64(free.MilliCPU)/1000)
		ledgerMemory(name, float64(free.Memory))
		if usage := c.Member(node.Info.Id).Host; !usage.MeasuredAt.IsZero() {
			memory(name, float64(usage.FreeMemoryBytes))
			disk(name, float64(usage.FreeDiskBytes))
			load(name, usage.Load/float64(usage.CPUs))
			age(name, time.Since(usage.MeasuredAt).Seconds())
		}
	}
}
