// Package testtask is the program that the workload's tasks run, and the file in which they record their own
// lives. That file owes nothing to the tracker, so the judge can hold the tracker's claims against it.
package testtask

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"example.com/jobtracker/chaos/internal/history"
)

// Mode is the first argument with which the jobtracker program becomes a task.
const Mode = "chaos-task"

// The second argument.
const (
	Command = "command"
	Mapper  = "mapper"
	Reducer = "reducer"
	Master  = "master"
	Pipe    = "pipe"
	child   = "child"
)

const (
	taskVariable = "CHAOS_TASK"
	// beatEvery is how closely the end of a task that is killed is known.
	beatEvery = 200 * time.Millisecond
	// Endless is how long a task lasts that is meant to be stopped. Like all tasks, it also ends when its file goes.
	Endless = 30 * time.Minute
)

// Task tells the tasks of one job what to do.
type Task struct {
	// File is where they record themselves.
	File string
	For  time.Duration
	// Until, if set, ends the wait as soon as that file exists.
	Until string `json:",omitempty"`
	// The first Failures attempts fail on purpose.
	Failures int `json:",omitempty"`
	// OnlyFailing, if set, is the index of the one task that does so.
	OnlyFailing string `json:",omitempty"`
	// IsStep has it record its item and its inputs.
	IsStep bool `json:",omitempty"`
	// Detach leaves a child behind, in a session of its own, that ignores SIGTERM.
	Detach bool `json:",omitempty"`
	// Shipped gives the text that files in the task's folder must hold.
	Shipped map[string]string `json:",omitempty"`
	// PrintBytes is the most that it prints at each beat, and Prints the file in which it records that.
	PrintBytes int64  `json:",omitempty"`
	Prints     string `json:",omitempty"`
	// Leaves lists the files that it makes as it starts, so that an attempt which does not win has them too.
	Leaves []history.PlannedFile `json:",omitempty"`
	// Application is set for a master and its containers. For is then the life of a container, and Failures counts masters.
	Application *Application `json:",omitempty"`
}

// Env returns the environment that the job needs.
func (t Task) Env() map[string]string {
	text, _ := json.Marshal(t) // It has no field that can fail.
	return map[string]string{taskVariable: string(text)}
}

// Main runs a task in one of its roles, and returns its exit status.
func Main(role string) int {
	var task Task
	if err := json.Unmarshal([]byte(os.Getenv(taskVariable)), &task); err != nil {
		fmt.Fprintln(os.Stderr, "this is part of `jobtracker chaos`, and is not for running by hand")
		return 2
	}
	switch role {
	case child:
		signal.Ignore(syscall.SIGTERM, syscall.SIGHUP)
		task = Task{File: task.File, For: Endless}
	case spare, leftover:
		task = Task{File: task.File, For: Endless}
	case worker:
		task.Failures = 0
	case failing:
		task.Failures = math.MaxInt
	}
	if task.OnlyFailing != "" && task.OnlyFailing != os.Getenv("JOBTRACKER_TASK_INDEX") {
		task.Failures = 0
	}
	file, err := os.OpenFile(task.File, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer file.Close()
	p := process{Task: task, file: file, Run: history.Run{
		Attempt: cmp.Or(os.Getenv("mapreduce_task_attempt_id"), os.Getenv("JOBTRACKER_ATTEMPT_ID")),
		PID:     os.Getpid(), Span: history.Span{Start: history.Monotonic()}, Detached: role == child,
		ScheduledAt: os.Getenv("JOBTRACKER_SCHEDULED_AT"),
	}}
	status := 0
	if err := errors.Join(p.readInputs(), p.beat(), p.work(role)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	} else if number, _ := strconv.Atoi(p.Attempt[strings.LastIndex(p.Attempt, "_")+1:]); number < task.Failures && (role != Master || !task.Application.Silent) {
		status = history.ExitOnPurpose
	}
	p.Exit = &status
	if p.beat() != nil {
		return 1
	}
	return status
}

type process struct {
	Task
	history.Run
	file *os.File
	// printed is indexed by api.LogStream.
	printed [2]int64
}

// beat records that the process is still alive.
func (p *process) beat() error {
	p.End = history.Monotonic()
	return appendRecord(p.file, p.Run)
}

func (p *process) work(role string) error {
	for name, want := range p.Shipped {
		if text, err := os.ReadFile(name); err != nil || string(text) != want {
			return errors.Join(fmt.Errorf("the shipped file %s holds %q, not %q", name, text, want), err)
		}
	}
	if p.Detach {
		command := exec.Command(os.Args[0], Mode, child)
		command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		if err := command.Start(); err != nil {
			return err
		}
	}
	switch role {
	case Master:
		return p.beatDuring(func(ctx context.Context) error { return runMaster(ctx, p.Task, p.Attempt) })
	case Pipe:
		return p.beatDuring(copyInput)
	case Mapper:
		count(MapsCounter, 1)
	}
	if err := errors.Join(p.leaveFiles(), p.print(), p.wait()); err != nil {
		return err
	}
	switch role {
	case Mapper:
		return splitWords()
	case Reducer:
		return countWords(p.Attempt)
	}
	return nil
}

func (p *process) wait() error {
	for left := p.For; left > 0; left = p.Start + p.For - history.Monotonic() {
		if _, err := os.Stat(p.Until); err == nil {
			return nil
		}
		time.Sleep(min(left, beatEvery))
		if _, err := os.Stat(p.File); err != nil {
			return err
		}
		if err := errors.Join(p.beat(), p.print()); err != nil {
			return err
		}
	}
	return nil
}

// beatDuring gives the work up if the file goes.
func (p *process) beatDuring(work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan error)
	go func() { done <- work(ctx) }()
	for beats := time.Tick(beatEvery); ; {
		select {
		case err := <-done:
			return err
		case <-beats:
			if _, err := os.Stat(p.File); err != nil || p.beat() != nil {
				cancel()
			}
		}
	}
}

func splitWords() error {
	words, out := bufio.NewScanner(os.Stdin), bufio.NewWriter(os.Stdout)
	words.Split(bufio.ScanWords)
	total := 0
	for words.Scan() {
		fmt.Fprintf(out, "%s\t1\n", words.Text())
		total++
	}
	count(WordsCounter, total)
	return errors.Join(words.Err(), out.Flush())
}

// Signature begins the last line of a reducer's output, which names its attempt.
const Signature = "written by\t"

// countWords counts runs of equal lines, so input that is not sorted gives a wrong answer.
func countWords(attempt string) error {
	lines, out := bufio.NewScanner(os.Stdin), bufio.NewWriter(os.Stdout)
	word, count := "", 0
	flush := func() {
		if count > 0 {
			fmt.Fprintf(out, "%s\t%d\n", word, count)
		}
	}
	for lines.Scan() {
		if next, _, _ := strings.Cut(lines.Text(), "\t"); next != word {
			flush()
			word, count = next, 0
		}
		count++
	}
	flush()
	fmt.Fprintln(out, Signature+attempt)
	return errors.Join(lines.Err(), out.Flush())
}
