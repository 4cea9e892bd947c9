//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"example.com/jobtracker/internal/base/loop"
)

var slurmSystem = system{
	name: slurmName, trials: []string{jobsTrial, submissionsTrial}, tasks: 6 * slots, slow: true,
	version: func() (string, error) {
		for _, program := range []string{"munged", "slurmd", "sbatch"} {
			if _, err := find(program); err != nil {
				return "", err
			}
		}
		if !isolated() {
			return "", errors.New("it listens on every interface, so it runs only in the benchmark's network namespace, as root")
		}
		return versionOf("slurmctld", "-V")
	},
	newCluster: func() cluster { return &slurm{} },
}

// slurmConfig turns off the scheduler's deliberate delays, which is to Slurm's advantage.
const slurmConfig = `ClusterName=bench
SlurmctldHost=%[1]s(127.0.0.1)
SlurmUser=root
AuthInfo=socket=%[2]s/munge.socket
StateSaveLocation=%[2]s/state
SlurmdSpoolDir=%[2]s/spool
SlurmctldPidFile=%[2]s/slurmctld.pid
SlurmdPidFile=%[2]s/slurmd.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
MaxJobCount=500000
NodeName=%[1]s NodeAddr=127.0.0.1 CPUs=%[3]d
PartitionName=all Nodes=ALL Default=YES State=UP
`

// slurm is one controller, unreplicated, and is reached through its commands.
type slurm struct {
	daemons
	env []string
}

func (s *slurm) start(ctx context.Context, dir string, workers bool) error {
	s.env = []string{"SLURM_CONF=" + dir + "/slurm.conf"}
	host, err := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	err = errors.Join(err, os.Chmod(dir, 0o755), os.Mkdir(dir+"/state", 0o700),
		os.WriteFile(dir+"/munge.key", []byte(rand.Text()+rand.Text()), 0o600),
		os.WriteFile(dir+"/slurm.conf", fmt.Appendf(nil, slurmConfig, host, dir, slots), 0o644))
	if err == nil {
		err = s.launch(ctx, dir, nil, "munged", "--foreground", "--force", "--key-file="+dir+"/munge.key",
			"--socket="+dir+"/munge.socket", "--pid-file="+dir+"/munge.pid", "--seed-file="+dir+"/munge.seed")
	}
	if err == nil {
		err = loop.Until(ctx, 20*time.Millisecond, func() error { _, err := os.Stat(dir + "/munge.socket"); return err })
	}
	if err == nil {
		err = s.launch(ctx, dir, s.env, "slurmctld", "-D")
	}
	if err == nil && workers {
		err = s.launch(ctx, dir, s.env, "slurmd", "-D")
	}
	if err != nil {
		return err
	}
	return loop.Until(ctx, 200*time.Millisecond, func() error {
		state, err := s.command(ctx, "sinfo", "--noheader", "--format=%t")
		if err == nil && workers && state != "idle" {
			err = fmt.Errorf("its node is %s", state)
		}
		return err
	})
}

// serverPIDs gives the controller's, which starts after munged.
func (s *slurm) serverPIDs() []int { return []int{s.all[1].process.Pid} }

func (s *slurm) command(ctx context.Context, program string, args ...string) (string, error) {
	output, err := peerCommand(ctx, s.env, program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, output)
	}
	return strings.TrimSpace(string(output)), nil
}

func (s *slurm) submit(ctx context.Context, flags ...string) (id string, err error) {
	return s.command(ctx, "sbatch", append(flags, "--parsable", "--output=/dev/null", "--wrap=true")...)
}

// runJob polls, since sbatch --wait looks only every few seconds.
func (s *slurm) runJob(ctx context.Context, tasks int) error {
	var flags []string
	pause := 20 * time.Millisecond
	if tasks > 1 {
		flags, pause = []string{fmt.Sprint("--array=1-", tasks)}, 100*time.Millisecond
	}
	id, err := s.submit(ctx, flags...)
	for err == nil {
		var states string
		states, err = s.command(ctx, "squeue", "--noheader", "--states=all", "--format=%t", "--jobs="+id)
		if strings.Count(states, "CD") == tasks {
			return err
		} else if strings.Contains(strings.ReplaceAll(states, "CF", ""), "F") {
			return fmt.Errorf("job %s failed", id)
		}
		loop.Sleep(ctx, pause) // once ctx has ended, the next command fails
	}
	return err
}

// xargsSystem is the floor for tasks: processes that are started with no scheduler at all.
var xargsSystem = system{
	name: xargsName, trials: []string{jobsTrial}, tasks: 2000,
	version:    func() (string, error) { return versionOf("xargs", "--version") },
	newCluster: func() cluster { return xargs{} },
}

type xargs struct{}

func (xargs) start(context.Context, string, bool) error { return nil }
func (xargs) close()                                    {}

func (xargs) runJob(ctx context.Context, tasks int) error {
	command := peerCommand(ctx, nil, "xargs", "-n1", fmt.Sprint("-P", slots), "/bin/true")
	command.Stdin = strings.NewReader(strings.Repeat("task\n", tasks))
	return command.Run()
}
