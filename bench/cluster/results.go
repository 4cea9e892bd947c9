//go:build linux

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/cli/bench"
)

type summary = bench.Summary

// The rows' names in saved results.
const (
	submissionsRow   = "submissions"
	batchesRow       = "batches"
	submissionRow    = "submission"
	jobRow           = "job"
	blockedRow       = "blocked"
	tasksRow         = "tasks"
	killRow          = "kill"
	stopRow          = "stop"
	stopSDKRow       = "stop_sdk"
	memoryRow        = "memory"
	waitingRow       = "waiting"
	idleRow          = "idle"
	electionsRow     = "elections"
	steadyMinutesRow = "steady_minutes"
	steadyRateRow    = "steady_rate"
	steadyTasksRow   = "steady_tasks"
	steadyFailedRow  = "steady_failed"
)

// target bounds our figure or, with a peer, its ratio to the peer's.
type target struct {
	atLeast bool
	bound   float64
	// peerRow is empty for the same row.
	peer, peerRow string
}

type row struct {
	name, title string
	target      *target
}

var rows = []row{
	{submissionsRow, "Submissions a second, one to a request", &target{atLeast: true, bound: 1.5, peer: etcdName}},
	{batchesRow, "Submissions a second, in batches", &target{atLeast: true, bound: 50, peer: nomadName, peerRow: submissionsRow}},
	{submissionRow, "One client's submission, ms", &target{bound: 0.5, peer: nomadName}},
	{jobRow, "A no-op job, submitted to done, ms", &target{bound: 1.0 / 40, peer: nomadName}},
	{blockedRow, "A no-op job beside 100,000 blocked ones, ms", nil},
	{tasksRow, "No-op tasks a second, on 16 slots", &target{atLeast: true, bound: 0.25, peer: xargsName}},
	{killRow, "SIGKILL of the leader to the next submission, ms", &target{bound: 0.5, peer: etcdName}},
	{stopRow, "Longest gap at a planned stop, through a follower, ms", &target{bound: 50}},
	{stopSDKRow, "Longest gap at a planned stop, through the SDK, ms", &target{bound: 50}},
	{memoryRow, "A server's memory for each waiting job, KiB", &target{bound: 2}},
	{waitingRow, "Waiting jobs in that measure", nil},
	{idleRow, "An idle server's memory, MiB", nil},
	{electionsRow, "Steady load: elections", &target{bound: 0}},
	{steadyMinutesRow, "Steady load: minutes", nil},
	{steadyRateRow, "Steady load: submissions a second", nil},
	{steadyTasksRow, "Steady load: busy tasks done", nil},
	{steadyFailedRow, "Steady load: failed calls", nil},
}

func titleOf(name string) string {
	return rows[slices.IndexFunc(rows, func(r row) bool { return r.name == name })].title
}

type results struct {
	Machine  string            `json:"machine"`
	Versions map[string]string `json:"versions"`
	Skipped  []string          `json:"skipped,omitempty"`
	// Rows is by row, and then by system.
	Rows map[string]map[string]summary `json:"rows"`
}

func (r *results) set(row, system string, value summary) {
	if r.Rows[row] == nil {
		r.Rows[row] = map[string]summary{}
	}
	r.Rows[row][system] = value
}

func (r *results) merge(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var saved results
	if err := json.Unmarshal(text, &saved); err != nil || len(saved.Rows) == 0 || saved.Versions == nil {
		return fmt.Errorf("%s holds no results; write them with -save", path)
	}
	if r.Versions == nil {
		r.Machine, r.Versions, r.Skipped = saved.Machine, saved.Versions, saved.Skipped
	} else if saved.Machine != r.Machine {
		return fmt.Errorf("%s was measured on %s, and the rest on %s", path, saved.Machine, r.Machine)
	}
	maps.Copy(r.Versions, saved.Versions)
	for row, systems := range saved.Rows {
		for system, value := range systems {
			r.set(row, system, value)
		}
	}
	return nil
}

func spread(s summary) string {
	if s.Samples < 2 {
		return bench.Figure(s.Median)
	}
	return fmt.Sprintf("%s (%s to %s)", bench.Figure(s.Median), bench.Figure(s.Min), bench.Figure(s.Max))
}

func (t target) String() string {
	text := fmt.Sprintf("at most %g", t.bound)
	if t.atLeast {
		text = fmt.Sprintf("at least %g", t.bound)
	}
	if t.peer != "" {
		text += " × " + t.peer
	}
	return text
}

// judge compares one of our systems with a row's target. It returns "" if that system was not measured.
func (r *results) judge(row row, system string) string {
	t := row.target
	value, measured := r.Rows[row.name][system]
	if !measured {
		return ""
	}
	if t.peer != "" {
		peer := r.Rows[cmp.Or(t.peerRow, row.name)][t.peer]
		if peer.Min <= 0 {
			return t.peer + " was not measured"
		}
		value = value.Over(peer)
	}
	meets := func(v float64) bool { return t.atLeast && v >= t.bound || !t.atLeast && v <= t.bound }
	switch {
	case !meets(value.Median):
		return spread(value) + ": MISSED"
	case !meets(value.Min) || !meets(value.Max):
		return spread(value) + ": met by the median"
	}
	return spread(value) + ": met"
}

// tables returns the figures and the targets, each with its header first and with no empty row or column.
func (r *results) tables() [][][]string {
	var systems, own []string
	for _, name := range systemNames {
		if slices.ContainsFunc(rows, func(row row) bool { return r.Rows[row.name][name].Samples > 0 }) {
			systems = append(systems, name)
			if name == plainName || name == secureName {
				own = append(own, name)
			}
		}
	}
	figures, targets := [][]string{append([]string{"Median (range)"}, systems...)}, [][]string{append([]string{"Against the target", "Target"}, own...)}
	for _, row := range rows {
		if len(r.Rows[row.name]) == 0 {
			continue
		}
		cells, verdicts := []string{row.title}, []string{}
		for _, system := range systems {
			cell := ""
			if value, measured := r.Rows[row.name][system]; measured {
				cell = spread(value)
			}
			cells = append(cells, cell)
			if row.target != nil && slices.Contains(own, system) {
				verdicts = append(verdicts, r.judge(row, system))
			}
		}
		figures = append(figures, cells)
		if strings.Join(verdicts, "") != "" {
			targets = append(targets, append([]string{row.title, row.target.String()}, verdicts...))
		}
	}
	if len(targets) == 1 {
		return [][][]string{figures}
	}
	return [][][]string{figures, targets}
}

func (r *results) footnote() string {
	var versions []string
	for _, name := range systemNames {
		if version := r.Versions[name]; version != "" && name != secureName {
			versions = append(versions, name+" "+version)
		}
	}
	note := fmt.Sprintf("Measured on %s, shared by the servers and the load: %s.\n", r.Machine, strings.Join(versions, ", "))
	if r.Versions[etcdName] != "" {
		note += "A submission to etcd is a put of 300 bytes.\n"
	}
	if r.Versions[slurmName] != "" {
		note += "Slurm has one server, and takes submissions from 16 sbatch commands at once; the others have three, and 256 connections.\n"
	}
	if len(r.Skipped) > 0 {
		note += "Skipped: " + strings.Join(r.Skipped, "; ") + ".\n"
	}
	return note
}

func (r *results) text() string {
	var out strings.Builder
	for _, cells := range r.tables() {
		table := terminal.NewTable(cells[0]...)
		for _, row := range cells[1:] {
			values := make([]any, len(row))
			for i, cell := range row {
				values[i] = cell
			}
			table.Row(values...)
		}
		out.WriteString("\n" + table.Render(terminal.Screen{}, 0))
	}
	return out.String() + "\n" + r.footnote()
}

func (r *results) markdown() string {
	var out strings.Builder
	for _, cells := range r.tables() {
		for i, row := range cells {
			out.WriteString("| " + strings.Join(row, " | ") + " |\n")
			if i == 0 {
				out.WriteString("|" + strings.Repeat("---|", len(row)) + "\n")
			}
		}
		out.WriteString("\n")
	}
	return out.String() + r.footnote()
}
