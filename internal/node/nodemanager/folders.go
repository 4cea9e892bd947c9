package nodemanager

import "path/filepath"

// folders is the layout of a data folder. An empty ID gives the parent of all.
type folders struct {
	// tasks holds all that tasks must reach. It is the data folder itself, unless their accounts cannot get to that.
	data, tasks string
}

func (f folders) work(id string) string  { return filepath.Join(f.tasks, "work", id) }
func (f folders) logs(id string) string  { return filepath.Join(f.data, "logs", id) }
func (f folders) kept(id string) string  { return filepath.Join(f.tasks, "kept", id) }
func (f folders) spare(id string) string { return filepath.Join(f.tasks, "spare", id) }
func (f folders) cache() string          { return filepath.Join(f.data, "cache") }
func (f folders) yarn() string           { return filepath.Join(f.tasks, "yarn") }
func (f folders) socket() string         { return filepath.Join(f.tasks, "tasks.socket") }
func (f folders) clusterCA() string      { return filepath.Join(f.tasks, "ca.pem") }
func (f folders) nodeCAs() string        { return filepath.Join(f.tasks, "node-ca.pem") }

func (f folders) spareIDs() string { return filepath.Join(f.data, "ids") }
