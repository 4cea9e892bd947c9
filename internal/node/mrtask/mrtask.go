// Package mrtask is the process of one MapReduce attempt on a node, and its contract with the node manager.
//
// The node manager writes an Order, has its supervisor start this binary with Arg, and reads the Report after
// the exit. In between, the process calls the node manager's local socket, and waits out any time when that is down.
package mrtask

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"example.com/jobtracker/internal/daemon/diskspace"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/hadoop/mapreduce/command"
)

// Arg is the first argument of an attempt's process. Its main must then call Main.
const Arg = "__mapreduce-task"

const (
	orderFile    = "order.json"
	reportFile   = "report.json"
	maxJSONBytes = 16 << 20
)

// Order is what an attempt's process needs. Its Task has no Stderr.
type Order struct {
	Task mapreduce.Task
	// Socket is the local node manager's.
	Socket string
	// KeptRoot holds the kept output of this node's attempts, a folder for each.
	KeptRoot string
	// Routes is as in package transport.
	Routes map[string]string
	// Ticket is the job's credential, and NodeCAs the file that vouches for other nodes. Both are empty under --insecure.
	Ticket, NodeCAs string
}

// Report is how the attempt went. Fields are only ever added, since a newer node manager may read it.
type Report struct {
	Result mapreduce.Result
	// Error is stored and shown to other users, so it quotes nothing of the job's.
	Error string
	// ExitCode is that of the mapper, combiner or reducer, if one failed.
	ExitCode int
	TimedOut bool
	DiskFull bool
}

// WriteOrder leaves an order in dir, which is the one argument that the process takes after Arg.
func WriteOrder(dir string, order Order) error {
	return writeJSON(filepath.Join(dir, orderFile), order)
}

// ReadReport reads what the process left in dir, with the rights of that folder's owner.
func ReadReport(dir string) (report Report, err error) {
	err = executor.As(executor.OwnerOf(dir), func() error { return readJSON(filepath.Join(dir, reportFile), &report) })
	return report, err
}

// ExitNoReport is the exit status of a process that could not read its order or write its report.
const ExitNoReport = 75

// Main is the whole life of an attempt's process. It takes the arguments after Arg and returns the exit status.
func Main(args []string) int {
	if len(args) != 1 {
		fmt.Fprintln(os.Stderr, "a MapReduce task is started by a node manager, not by hand")
		return 2
	}
	var order Order
	if err := readJSON(filepath.Join(args[0], orderFile), &order); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return ExitNoReport
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	report := run(ctx, order)
	if err := writeJSON(filepath.Join(args[0], reportFile), report); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return ExitNoReport
	}
	if report.Error != "" {
		return 1
	}
	return 0
}

func run(ctx context.Context, order Order) Report {
	host := newHost(order)
	defer host.close()
	order.Task.Stderr = os.Stderr
	result, err := mapreduce.RunTask(ctx, order.Task, host)
	if err == nil {
		return Report{Result: result}
	}
	fmt.Fprintln(os.Stderr, "jobtracker:", err)
	report := Report{Error: mapreduce.Summarize(err), TimedOut: errors.Is(err, command.ErrSilent), DiskFull: diskspace.IsFull(err)}
	if exit, ok := errors.AsType[*mapreduce.ExitError](err); ok {
		report.ExitCode = exit.Status
	}
	return report
}

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

// readJSON takes only a plain file of a sane size, since the task's own commands can put anything at path.
func readJSON(path string, value any) error {
	file, _, err := executor.OpenPlain(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return json.NewDecoder(io.LimitReader(file, maxJSONBytes)).Decode(value)
}
