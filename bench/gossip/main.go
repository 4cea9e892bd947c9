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
	window := flag.Duration("window", 12*time.Second, "how long to count each kind of traffic")
	limit := flag.Duration("limit", 5*time.Minute, "give up on a size after this long")
	flag.Parse()
	log.SetFlags(log.Ltime)
	debug.SetGCPercent(400) // the members share one heap and few cores
	if err := run(strings.Split(*sizes, ","), *window, *limit); err != nil {
		log.Fatal(err)
	}
}

func run(sizes []string, window, limit time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var labels []string
	cells := map[string]string{}
	for _, text := range sizes {
		size, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || size < minMembers || size > maxMembers {
			return fmt.Errorf("-members takes numbers from %d to %d, not %q", minMembers, maxMembers, text)
		}
		ctx, cancel := context.WithTimeoutCause(ctx, limit, errors.New("-limit was reached"))
		err = measure(ctx, size, window, func(label, format string, values ...any) {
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
