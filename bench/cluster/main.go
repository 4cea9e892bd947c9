// Command cluster measures a throwaway cluster of real processes: three servers and two nodes on loopback, with fsync.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/devcluster"
)

// slots is the number of CPUs that the two nodes offer together.
const slots = 16

// rig is a fresh cluster for one measure.
type rig struct {
	*devcluster.Cluster
	client *client.Client
}

var measures = []struct {
	name  string
	nodes int
	run   func(context.Context, rig) error
}{
	{"idle", 2, measureIdleMemory},
	{"latency", 2, measureLatency},
	{"blocked", 2, measureBesideBlockedJobs},
	{"tasks", 2, measureTaskRate},
	{"submissions", 0, measureSubmissions},
	{"batches", 0, measureBatches},
	{"failover", 0, measureFailover},
}

func main() {
	binary := flag.String("binary", "bin/jobtracker", "the jobtracker program")
	only := flag.String("only", "", "a pattern for the measures to run: idle, latency, blocked, tasks, submissions, batches, failover")
	flag.Parse()
	log.SetFlags(0)
	pattern, err := regexp.Compile(*only)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	for _, measure := range measures {
		if pattern.MatchString(measure.name) {
			if err := withCluster(ctx, *binary, measure.nodes, measure.run); err != nil {
				log.Panicf("%s: %v", measure.name, err)
			}
		}
	}
}

func withCluster(ctx context.Context, binary string, nodes int, run func(context.Context, rig) error) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	binary, err := filepath.Abs(binary)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "jobtracker-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	cluster, err := devcluster.Start(ctx, devcluster.Config{Binary: binary, Dir: dir, Servers: 3, Nodes: nodes, NodeFlags: []string{"--cpus", fmt.Sprint(slots / 2)}})
	if err != nil {
		return err
	}
	defer cluster.Close()
	c, err := client.New(client.Config{Servers: cluster.Addresses()})
	if err != nil {
		return err
	}
	defer c.Close()
	return run(ctx, rig{cluster, c})
}

// spread writes the median and the range of some samples.
func spread(samples []float64, format string) string {
	slices.Sort(samples)
	return fmt.Sprintf("median "+format+", range "+format+" to "+format+", n=%d", samples[len(samples)/2], samples[0], samples[len(samples)-1], len(samples))
}

// sample takes a measure n times.
func sample(n int, measure func() (float64, error)) ([]float64, error) {
	samples := make([]float64, n)
	for i := range samples {
		var err error
		if samples[i], err = measure(); err != nil {
			return nil, err
		}
	}
	return samples, nil
}

func millisSince(start time.Time) float64 { return time.Since(start).Seconds() * 1000 }

func report(what, result string) { fmt.Printf("%-58s %s\n", what, result) }
