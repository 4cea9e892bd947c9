// Package exporter is what the /metrics of servers and node managers have in common: the registry, its handler,
// and a short way to send samples that are read at each scrape.
package exporter

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/model/resource"
)

// NewRegistry returns a registry with the metrics of the Go runtime and the process, and the given ones.
func NewRegistry(more ...prometheus.Collector) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(more...)
	return registry
}

// Handler serves /metrics.
func Handler(registry *prometheus.Registry) http.Handler {
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8})
}

// Collector is called at each scrape.
type Collector func(Sink)

// Describe describes nothing, since which series exist depends on the moment.
func (Collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c Collector) Collect(out chan<- prometheus.Metric) { c(out) }

// Sink takes samples. Their names get the prefix "jobtracker_", and labels are names and values in turn.
type Sink chan<- prometheus.Metric

// Add sends one sample.
func (s Sink) Add(kind prometheus.ValueType, name, help string, value float64, labels ...string) {
	var names, values []string
	for i := 0; i < len(labels); i += 2 {
		names, values = append(names, labels[i]), append(values, labels[i+1])
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("jobtracker_"+name, help, names, nil), kind, value, values...)
}

// Counter sends a total.
func (s Sink) Counter(name, help string, value int64, labels ...string) {
	s.Add(prometheus.CounterValue, name, help, float64(value), labels...)
}

// Gauge sends a level.
func (s Sink) Gauge(name, help string, value int64, labels ...string) {
	s.Add(prometheus.GaugeValue, name, help, float64(value), labels...)
}

// Resources sends three gauges: CPUs, memory and GPUs.
func (s Sink) Resources(name, help string, amount resource.Amount, labels ...string) {
	s.Add(prometheus.GaugeValue, name+"_cpus", "CPUs "+help, float64(amount.MilliCPU)/1000, labels...)
	s.Gauge(name+"_memory_bytes", "Memory "+help, amount.Memory, labels...)
	s.Gauge(name+"_gpus", "GPUs "+help, amount.GPUs, labels...)
}

// Host sends a member's release, and the room on its disk.
func (s Sink) Host(dataDir string) {
	s.Gauge("build_info", "1, with the release that runs here.", 1, "version", version.Version)
	if free, total, err := datadir.Space(dataDir); err == nil {
		s.Gauge("disk_free_bytes", "Free space on the disk of the data folder.", free)
		s.Gauge("disk_size_bytes", "The size of the disk of the data folder.", total)
	}
}

// OneIf is the value of a gauge that says yes or no.
func OneIf(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}
