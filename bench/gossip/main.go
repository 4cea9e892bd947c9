// Command gossip measures real, encrypted gossip among hundreds of members in one process, on loopback and
// with the default timers. It prints the table of docs/gossip.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const minMembers, maxMembers = 10, 2000

func main() {
	sizes := flag.String("members", "30,300", "the sizes of cluster to measure, one after another")
	probe := flag.Duration("probe", time.Second, "the probe interval: 4s is --timing wan, and needs a quarter of the CPU for four times as long")
	flag.Parse()
	log.SetFlags(log.Ltime)
	debug.SetGCPercent(200) // the members share one heap and few cores
	if err := run(strings.Split(*sizes, ","), *probe); err != nil {
		log.Fatal(err)
	}
}

func run(sizes []string, probe time.Duration) error {
	if probe < 100*time.Millisecond || probe > time.Minute {
		return fmt.Errorf("-probe is from 100ms to 1m, not %v", probe)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var labels []string
	cells := map[string]string{}
	for _, text := range sizes {
		size, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || size < minMembers || size > maxMembers {
			return fmt.Errorf("-members takes numbers from %d to %d, not %q", minMembers, maxMembers, text)
		}
		ctx, cancel := context.WithTimeoutCause(ctx, time.Duration(120+size/2)*probe, errors.New("it took too long; if the CPUs were full, raise -probe"))
		err = measure(ctx, size, probe, func(label, format string, values ...any) {
			cell := fmt.Sprintf(format, values...)
			log.Printf("%d members: %s: %s", size, label, cell)
			if cells[label] == "" {
				labels = append(labels, label)
			}
			cells[label] += " " + cell + " |"
		})
		cancel()
		if err != nil {
			return fmt.Errorf("%d members: %w", size, err)
		}
	}
	fmt.Printf("| Members | %s |\n|---|%s\n", strings.Join(sizes, " | "), strings.Repeat("---|", len(sizes)))
	for _, label := range labels {
		fmt.Printf("| %s |%s\n", label, cells[label])
	}
	return nil
}
