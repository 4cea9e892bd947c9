// Command scale measures three real servers against simulated node managers, which speak the real
// protocol and run nothing: a large backlog on a large cluster, or a long soak under a fixed retention.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/cli/bench"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/simnode"
)

// nodesPerConnection keeps the benchmark's own file handles and buffers few.
const nodesPerConnection = 100

type rig struct {
	*devcluster.Cluster
	client *client.Client
	fleet  []*simnode.Node
	nodes  sync.WaitGroup
}

func main() {
	binary := flag.String("binary", "bin/jobtracker", "the jobtracker program")
	nodes := flag.Int("nodes", 10_000, "how many nodes to simulate")
	jobs := flag.Int("jobs", 1_000_000, "how many jobs wait or, with -soak, pass through")
	soak := flag.Bool("soak", false, "pass the jobs through a fixed retention, in place of the backlog")
	flag.Parse()
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	run, flags := (*rig).backlog, []string(nil)
	if *soak {
		run, flags = (*rig).soak, []string{"--retain-for", soakRetention.String()}
	}
	if err := withCluster(ctx, *binary, flags, func(ctx context.Context, r *rig) error { return run(r, ctx, *nodes, *jobs) }); err != nil {
		log.Panic(err)
	}
}

func withCluster(ctx context.Context, binary string, flags []string, run func(context.Context, *rig) error) (err error) {
	if binary, err = filepath.Abs(binary); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "jobtracker-scale-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	r := &rig{}
	if r.Cluster, err = devcluster.Start(ctx, devcluster.Config{Binary: binary, Dir: dir, Servers: 3, ServerFlags: flags}); err != nil {
		return err
	}
	defer r.Close()
	if r.client, err = client.New(client.Config{Servers: r.Addresses(), RetryFor: time.Minute}); err != nil {
		return err
	}
	defer r.client.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer r.nodes.Wait()
	defer cancel()
	if err = run(ctx, r); err != nil {
		for _, server := range r.Servers {
			log.Printf("the log of %s ends:\n%s", server.Name, server.LogTail(15))
		}
	}
	return err
}

// addNodes starts simulated nodes, and waits until the leader has a stream from each.
func (r *rig) addNodes(ctx context.Context, count int) error {
	server, err := r.client.Server(ctx)
	if err != nil {
		return err
	}
	finder, connection := simnode.NewFinder(r.Addresses()), simnode.NewClient()
	for i := range count {
		if i%nodesPerConnection == 0 {
			connection = simnode.NewClient()
		}
		node := &simnode.Node{Name: fmt.Sprint("sim", i), ClusterID: server.ClusterId, Finder: finder, Capacity: &api.Resources{Cpus: 16}, Client: connection}
		r.fleet = append(r.fleet, node)
		r.nodes.Go(func() { node.Run(ctx) })
		// A hundred at a time, as machines boot.
		if i%nodesPerConnection == nodesPerConnection-1 {
			if err := until(ctx, node.Connected.Load); err != nil {
				return err
			}
		}
	}
	return r.awaitNodes(ctx)
}

func (r *rig) awaitNodes(ctx context.Context) error {
	return until(ctx, func() bool {
		return !slices.ContainsFunc(r.fleet, func(node *simnode.Node) bool { return !node.Connected.Load() })
	})
}

// starts counts the attempts that have reached a node.
func (r *rig) starts() (n int64) {
	for _, node := range r.fleet {
		n += node.Starts.Load()
	}
	return n
}

// until looks less often if looking is slow, as it is over thousands of nodes, since it shares the servers' cores.
func until(ctx context.Context, holds func() bool) error {
	for start := time.Now(); ctx.Err() == nil && !holds(); start = time.Now() {
		time.Sleep(min(max(50*time.Since(start), 10*time.Millisecond), 50*time.Millisecond))
	}
	return ctx.Err()
}

// submit submits like jobs in batches.
func (r *rig) submit(ctx context.Context, count int, queue string) (err error) {
	const batch = 1000
	jobs := bench.Jobs{Client: r.client, Queue: queue}
	for ; count > 0 && err == nil; count -= batch {
		err = cmp.Or(jobs.SubmitBatch(ctx, min(count, batch), jobs.NoOp), ctx.Err())
	}
	return err
}

func (r *rig) term(ctx context.Context) uint64 {
	server, _ := r.client.Server(ctx)
	return server.GetServer().GetTerm()
}

func residentMiB(member *devcluster.Member) float64 {
	process, _ := procfs.NewProc(member.PID())
	statm, _ := process.Statm() // A server that is down has none.
	return float64(statm.ResidentBytes()) / (1 << 20)
}

func diskMiB(member *devcluster.Member) (size float64) {
	_ = filepath.WalkDir(member.Dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				size += float64(info.Size()) / (1 << 20)
			}
		}
		return nil // Files come and go meanwhile.
	})
	return size
}

// restart kills a follower, and returns how long it takes to be back and caught up.
func (r *rig) restart(ctx context.Context) (time.Duration, error) {
	leader, err := r.Leader(ctx)
	if err != nil {
		return 0, err
	}
	follower := r.Servers[0]
	if follower == leader {
		follower = r.Servers[1]
	}
	follower.Kill()
	pinned, err := client.New(client.Config{Servers: []string{follower.Address}, Pinned: true, RetryFor: time.Millisecond})
	if err != nil {
		return 0, err
	}
	defer pinned.Close()
	goal, err := r.client.Server(ctx)
	if err != nil {
		return 0, err
	}
	start := time.Now()
	if err := follower.Start(); err != nil {
		return 0, err
	}
	err = until(ctx, func() bool {
		own, _ := pinned.Server(ctx)
		return own.GetServer().GetAppliedIndex() >= goal.Server.AppliedIndex && own.GetLeaderAddress() != ""
	})
	return time.Since(start), err
}

func report(what, format string, args ...any) {
	fmt.Printf("%-52s %s\n", what, fmt.Sprintf(format, args...))
}
