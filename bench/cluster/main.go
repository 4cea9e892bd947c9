//go:build linux

// Command cluster measures jobtracker beside whichever of Nomad, etcd and Slurm are installed. Each gets
// throwaway clusters of real processes on loopback, with fsync and its default timers, and the same load.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// The systems' names in results. -systems takes them in any letter case.
const (
	plainName  = "jobtracker"
	secureName = "jobtracker+TLS"
	nomadName  = "Nomad"
	slurmName  = "Slurm"
	etcdName   = "etcd"
	xargsName  = "xargs"
)

var systemNames = []string{plainName, secureName, nomadName, slurmName, etcdName, xargsName}

// trialLimit bounds one trial of one system.
const trialLimit = 4 * time.Minute

type options struct {
	binary, only, systems     string
	rounds                    int
	steadyFor                 time.Duration
	save, load, markdown, svg string
}

func main() {
	var o options
	flag.StringVar(&o.binary, "binary", "bin/jobtracker", "the jobtracker program")
	flag.StringVar(&o.only, "only", "", "a pattern for the trials to run: jobs, submissions, failover, blocked, or steady, which runs only if named")
	flag.StringVar(&o.systems, "systems", strings.Join(systemNames, ","), "the systems to measure")
	flag.IntVar(&o.rounds, "rounds", 0, "samples of each measure (default: 3 to 7, by its cost)")
	flag.DurationVar(&o.steadyFor, "steady-for", 10*time.Minute, "the length of the steady trial")
	flag.StringVar(&o.save, "save", "", "write the results to this JSON file")
	flag.StringVar(&o.load, "load", "", "measure nothing, and take the results from these JSON files, a comma list in which later ones win")
	flag.StringVar(&o.markdown, "markdown", "", "write the tables to this Markdown file")
	flag.StringVar(&o.svg, "svg", "", "write a chart to this SVG file")
	flag.Parse()
	log.SetFlags(log.Ltime)
	if err := o.run(); err != nil {
		log.Fatal(err)
	}
}

func (o options) run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	r := &results{Rows: map[string]map[string]summary{}}
	switch {
	case o.load != "":
		for path := range strings.SplitSeq(o.load, ",") {
			if err := r.merge(path); err != nil {
				return err
			}
		}
	case !isolated():
		if ran, err := rerunIsolated(ctx); ran {
			return err
		}
		fallthrough
	default:
		err = o.measure(ctx, r)
		if len(r.Rows) == 0 {
			return errors.Join(err, errors.New("nothing was measured"))
		}
	}
	fmt.Print(r.text())
	saved, failure := json.MarshalIndent(r, "", "  ")
	err = errors.Join(err, failure)
	for path, content := range map[string]string{o.save: string(saved) + "\n", o.markdown: r.markdown(), o.svg: r.chart()} {
		if path != "" {
			err = errors.Join(err, os.WriteFile(path, []byte(content), 0o644))
		}
	}
	return err
}

// measure carries on after a trial that fails, so that one peer's trouble costs no other figure.
func (o options) measure(ctx context.Context, r *results) (failures error) {
	only, err := regexp.Compile(o.only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	wanted := strings.Split(strings.ToLower(o.systems), ",")
	for _, name := range wanted {
		if !slices.ContainsFunc(systemNames, func(known string) bool { return strings.EqualFold(known, name) }) {
			return fmt.Errorf("-systems takes %s, not %q", strings.Join(systemNames, ", "), name)
		}
	}
	binary, err := filepath.Abs(o.binary)
	if err != nil {
		return err
	}
	if err := prepareLoopback(); err != nil {
		return err
	}
	r.Machine, r.Versions = describeMachine(), map[string]string{}
	var present []system
	for _, s := range []system{ourSystem(binary, false), ourSystem(binary, true), xargsSystem, etcdSystem, nomadSystem, slurmSystem} {
		if !slices.Contains(wanted, strings.ToLower(s.name)) {
			continue
		}
		if version, err := s.version(); err != nil {
			log.Printf("skipping %s: %v", s.name, err)
			r.Skipped = append(r.Skipped, fmt.Sprintf("%s (%v)", s.name, err))
		} else {
			present, r.Versions[s.name] = append(present, s), version
		}
	}
	// Trial by trial, so that the figures of one ratio are taken close together.
	for _, t := range trials {
		for _, s := range present {
			if !only.MatchString(t.name) || t.name == steadyTrial && only.MatchString("") || !slices.Contains(s.trials, t.name) || ctx.Err() != nil {
				continue
			}
			if err := o.try(ctx, t, s, r); err != nil {
				log.Printf("%s, %s: %v", s.name, t.name, err)
				failures = errors.Join(failures, fmt.Errorf("the %s trial of %s failed", t.name, s.name))
			}
		}
	}
	return errors.Join(failures, ctx.Err())
}

func (o options) try(ctx context.Context, t trial, s system, r *results) (err error) {
	limit := trialLimit * time.Duration(max(1, o.rounds/5))
	if t.name == steadyTrial {
		limit += o.steadyFor
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	dir, err := os.MkdirTemp("", "jobtracker-bench-")
	if err != nil {
		return err
	}
	defer func() {
		if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
			err = fmt.Errorf("%w (its logs are kept in %s)", err, dir)
		} else {
			os.RemoveAll(dir)
		}
	}()
	syscall.Sync() // or this trial would pay for the last one's writes
	c := s.newCluster()
	defer c.close()
	if err := c.start(ctx, dir, t.workers); err != nil {
		return err
	}
	return t.run(ctx, &session{options: o, system: s, cluster: c, results: r})
}
