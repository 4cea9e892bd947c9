package metrics

import (
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/scheduler"
	"example.com/jobtracker/internal/daemon/exporter"
	"example.com/jobtracker/raftnode"
)

// Watch adds the state and Raft to the registry.
func (m *Metrics) Watch(machine *fsm.Machine, raft *raftnode.Node, connected func(nodeID string) bool) {
	m.registry.MustRegister(exporter.Collector(collector{machine, raft, connected}.collect))
}

type collector struct {
	machine   *fsm.Machine
	raft      *raftnode.Node
	connected func(nodeID string) bool
}

func (c collector) collect(s exporter.Sink) {
	view := c.machine.View()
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
		state, _ := scheduler.NodeState(node, c.connected(node.Info.Id))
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
		waited = max(time.Since(time.UnixMicro(oldest.Event.WallMicros)), 0).Milliseconds() / 1000
		break
	}
	s.Gauge("outbox_oldest_seconds", "How long the oldest of those has waited.", waited)
	c.collectRaft(s)
}

func (c collector) collectRaft(s exporter.Sink) {
	status := c.raft.Status()
	collectReplication(s, status)
	s.Gauge("raft_is_leader", "1 if this server leads.", exporter.OneIf(status.State == raftnode.Leader))
	s.Gauge("raft_has_leader", "1 if this server knows a leader.", exporter.OneIf(status.Leader.ID != ""))
	s.Gauge("raft_term", "The Raft term, which each election raises.", int64(status.Term))
	s.Gauge("raft_applied_index", "The last log entry applied here.", int64(status.AppliedIndex))
	s.Gauge("raft_queued_commands", "Commands that wait for a place in the log.", int64(status.Queued))
	s.Gauge("disk_problem", "1 if this server's disk is full, failing or hung.", exporter.OneIf(status.Problem != ""))
}
