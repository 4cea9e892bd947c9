package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/raftnode"
)

// Watch adds the state and Raft to the registry.
func (m *Metrics) Watch(machine *fsm.Machine, raft *raftnode.Node, connected func(nodeID string) bool) {
	m.registry.MustRegister(collector{machine, raft, connected})
}

type collector struct {
	machine   *fsm.Machine
	raft      *raftnode.Node
	connected func(nodeID string) bool
}

// Describe describes nothing, since which series exist depends on the state.
func (collector) Describe(chan<- *prometheus.Desc) {}

type sink chan<- prometheus.Metric

// add sends one sample; labels are names and values in turn.
func (s sink) add(kind prometheus.ValueType, name, help string, value float64, labels ...string) {
	var names, values []string
	for i := 0; i < len(labels); i += 2 {
		names, values = append(names, labels[i]), append(values, labels[i+1])
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("jobtracker_"+name, help, names, nil), kind, value, values...)
}

func (s sink) counter(name, help string, value int64, labels ...string) {
	s.add(prometheus.CounterValue, name, help, float64(value), labels...)
}

func (s sink) gauge(name, help string, value int64, labels ...string) {
	s.add(prometheus.GaugeValue, name, help, float64(value), labels...)
}

func (s sink) resources(name, help string, amount resource.Amount, labels ...string) {
	s.add(prometheus.GaugeValue, name+"_cpus", "CPUs "+help, float64(amount.MilliCPU)/1000, labels...)
	s.gauge(name+"_memory_bytes", "Memory "+help, amount.Memory, labels...)
	s.gauge(name+"_gpus", "GPUs "+help, amount.GPUs, labels...)
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s, view := sink(out), c.machine.View()
	meta := view.Meta()
	s.counter("submissions_total", "Jobs accepted.", meta.Submissions)
	for outcome, n := range meta.SubmissionsByOutcome {
		s.counter("submission_outcomes_total", "Submissions by outcome.", n, "outcome", outcome)
	}
	s.counter("attempts_started_total", "Attempts placed on nodes.", meta.AttemptsStarted)
	for outcome, n := range meta.AttemptsByOutcome {
		s.counter("attempts_ended_total", "Attempts by outcome.", n, "outcome", outcome)
	}
	for state := api.Job_RUNNING; state <= api.Job_KILLED; state++ {
		s.gauge("jobs", "Jobs that are kept.", view.JobsInState(state), "state", state.String())
	}
	for _, q := range view.Queues().Ordered {
		account := view.QueueUse(q.Name, "")
		s.counter("queue_submissions_total", "Jobs accepted by a queue.", meta.SubmissionsByQueue[q.Name], "queue", q.Name)
		s.gauge("queue_running_jobs", "Running jobs in a queue and below.", account.RunningJobs, "queue", q.Name)
		s.gauge("queue_waiting_jobs", "Jobs that have not started in a queue and below.", account.WaitingJobs, "queue", q.Name)
		s.resources("queue_used", "in use by a queue and below.", account.Used, "queue", q.Name)
	}
	s.resources("capacity", "of the nodes that are not lost or gone.", view.Capacity())
	nodes := map[string]int64{"ready": 0, "lost": 0, "unhealthy": 0, "quarantined": 0, "disconnected": 0}
	for node := range view.Nodes() {
		state, _ := scheduler.NodeState(node, c.connected(node.Info.Id))
		nodes[state]++
	}
	for state, n := range nodes {
		s.gauge("nodes", "Nodes by state.", n, "state", state)
	}
	s.gauge("cluster_version", "The version at which the log and snapshots are written.", int64(meta.ClusterVersion))
	s.gauge("staged_files", "Files held for jobs.", int64(view.FileCount()))
	s.gauge("outbox_deliveries", "Webhooks and archive writes that are not done.", int64(view.OutboxSize()))
	var waited int64
	for oldest := range view.Outbox(0) {
		waited = max(time.Since(time.UnixMicro(oldest.Event.WallMicros)), 0).Milliseconds() / 1000
		break
	}
	s.gauge("outbox_oldest_seconds", "How long the oldest of those has waited.", waited)
	c.collectRaft(s)
}

func (c collector) collectRaft(s sink) {
	status := c.raft.Status()
	s.replication(status)
	s.gauge("raft_is_leader", "1 if this server leads.", truth(status.State == raftnode.Leader))
	s.gauge("raft_has_leader", "1 if this server knows a leader.", truth(status.Leader.ID != ""))
	s.gauge("raft_term", "The Raft term, which each election raises.", int64(status.Term))
	s.gauge("raft_applied_index", "The last log entry applied here.", int64(status.AppliedIndex))
	s.gauge("raft_queued_commands", "Commands that wait for a place in the log.", int64(status.Queued))
	s.gauge("disk_problem", "1 if this server's disk is full, failing or hung.", truth(status.Problem != ""))
}
