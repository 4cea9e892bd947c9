// Package metrics is a server's Prometheus registry. Totals and levels are read from the state at each
// scrape, so every server gives the same; the times of jobs come from a listener.
package metrics

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/control/leader"
	"example.com/jobtracker/internal/control/listener"
	"example.com/jobtracker/internal/control/quota"
	"example.com/jobtracker/internal/daemon/exporter"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/membership"
	"example.com/jobtracker/raftnode"
	"example.com/jobtracker/rpc/admission"
)

// Metrics belongs to one server.
type Metrics struct {
	registry            *prometheus.Registry
	pass, commit        prometheus.Histogram
	jobWait, jobRunTime prometheus.Histogram
	events              *prometheus.CounterVec
}

// New returns a registry with no state in it yet; see Watch.
func New() *Metrics {
	histogram := func(name, help string, first float64) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{Name: "jobtracker_" + name, Help: help, Buckets: prometheus.ExponentialBuckets(first, 4, 12)})
	}
	m := &Metrics{
		pass:       histogram("scheduling_pass_seconds", "The time of one scheduling pass on this server.", 1e-5),
		commit:     histogram("commit_seconds", "The time from proposing a command on this server to its result.", 2.5e-4),
		jobWait:    histogram("job_wait_seconds", "The time from a job's submission to its first task, counted at its end.", 0.01),
		jobRunTime: histogram("job_run_seconds", "The time from a job's first task to its end.", 0.01),
		events:     prometheus.NewCounterVec(prometheus.CounterOpts{Name: "jobtracker_events_total", Help: "Job events that this server has seen."}, []string{"type", "state"}),
	}
	m.registry = exporter.NewRegistry(m.pass, m.commit, m.jobWait, m.jobRunTime, m.events)
	return m
}

// Server holds the parts that are read at each scrape.
type Server struct {
	DataDir    string
	Machine    *fsm.Machine
	Raft       *raftnode.Node
	Leadership *leader.Leadership
	Quota      *quota.Limiter
	Gate       *admission.Gate
	Member     func(id string) membership.Member
	Members    func() []membership.Member
	// Store is called only while this server leads.
	Store func() *api.StoreStatus
	// ClockProblem is empty unless this server leads, and fires no schedule for its clock.
	ClockProblem func() string
	// Credentials is nil under --insecure.
	Credentials func() *pki.ServerCredentials
}

// Watch adds a server's parts to the registry.
func (m *Metrics) Watch(server Server) {
	m.registry.MustRegister(exporter.Collector(func(s exporter.Sink) {
		server.collectSelf(s)
		server.collectState(s)
		server.collectSchedules(s)
		server.collectHosts(s)
		collectRaft(s, server.Raft.Status())
		if server.Leadership.Term() != nil {
			server.collectShares(s)
			server.collectStore(s)
		}
	}))
}

// Handler serves /metrics.
func (m *Metrics) Handler() http.Handler { return exporter.Handler(m.registry) }

// ObservePass counts a scheduling pass.
func (m *Metrics) ObservePass(d time.Duration) { m.pass.Observe(d.Seconds()) }

// ObserveCommit counts a committed proposal.
func (m *Metrics) ObserveCommit(d time.Duration) { m.commit.Observe(d.Seconds()) }

// Listener counts events and the times of jobs.
func (m *Metrics) Listener() listener.Listener {
	return listener.Listener{Name: "metrics", Notify: func(_ context.Context, update listener.Update) error {
		type kind struct {
			api.Event_Type
			api.Job_State
		}
		counts := map[kind]float64{}
		for _, event := range update.Events {
			counts[kind{event.Type, event.State}]++
			if event.Type != api.Event_JOB_UPDATED || !event.State.Ended() {
				continue
			}
			if job := update.View.Job(event.Job); job.GetStatus().GetStartMicros() != 0 {
				m.jobWait.Observe(float64(max(job.Status.StartMicros-job.Profile.SubmitMicros, 0)) / 1e6)
				m.jobRunTime.Observe(float64(max(event.WallMicros-job.Status.StartMicros, 0)) / 1e6)
			}
		}
		for k, n := range counts {
			m.events.WithLabelValues(strings.ToLower(k.Event_Type.String()), k.Job_State.String()).Add(n)
		}
		return nil
	}}
}
