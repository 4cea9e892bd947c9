package queuefile

import (
	"io"
	"strconv"

	"go.yaml.in/yaml/v3"

	"example.com/jobtracker/api"
)

type queue struct {
	Name               string     `yaml:"name"`
	Guarantee          any        `yaml:"guarantee,omitempty,flow"`
	Weight             float64    `yaml:"weight,omitempty"`
	Max                any        `yaml:"max,omitempty,flow"`
	MaxRunningJobs     int64      `yaml:"max_running_jobs,omitempty"`
	MaxWaitingJobs     int64      `yaml:"max_waiting_jobs,omitempty"`
	UserMax            any        `yaml:"user_max,omitempty,flow"`
	UserMaxRunningJobs int64      `yaml:"user_max_running_jobs,omitempty"`
	UserMaxWaitingJobs int64      `yaml:"user_max_waiting_jobs,omitempty"`
	DefaultTask        *resources `yaml:"default_task,omitempty,flow"`
	MaxTask            *resources `yaml:"max_task,omitempty,flow"`
	Submit             *acl       `yaml:"submit,omitempty,flow"`
	Administer         *acl       `yaml:"administer,omitempty,flow"`
	Masters            any        `yaml:"masters,omitempty"`
	Stopped            bool       `yaml:"stopped,omitempty"`
	Preemptible        bool       `yaml:"preemptible,omitempty"`
	Queues             []queue    `yaml:"queues,omitempty"`
}

type resources struct {
	CPUs   float64          `yaml:"cpus,omitempty"`
	Memory string           `yaml:"memory,omitempty"`
	GPUs   int64            `yaml:"gpus,omitempty"`
	Counts map[string]int64 `yaml:"counts,omitempty"`
}

type acl struct {
	Users  []string `yaml:"users,omitempty"`
	Groups []string `yaml:"groups,omitempty"`
}

// Write prints a configuration as a file that Decode reads back.
func Write(w io.Writer, config *api.QueueConfig) error {
	children := map[string][]*api.Queue{}
	for _, q := range config.GetQueues() {
		children[q.GetParent()] = append(children[q.GetParent()], q)
	}
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	if err := encoder.Encode(struct {
		Counts map[string]int64 `yaml:"counts,omitempty"`
		Queues []queue          `yaml:"queues"`
	}{config.GetCounts(), queuesBelow("", children)}); err != nil {
		return err
	}
	return encoder.Close()
}

func queuesBelow(parent string, children map[string][]*api.Queue) (out []queue) {
	for _, q := range children[parent] {
		out = append(out, queue{
			Name: q.Name, Guarantee: fromShare(q.Guarantee), Weight: q.Weight,
			Max: fromShare(q.Max), MaxRunningJobs: q.MaxRunningJobs, MaxWaitingJobs: q.MaxWaitingJobs,
			UserMax: fromShare(q.UserMax), UserMaxRunningJobs: q.UserMaxRunningJobs, UserMaxWaitingJobs: q.UserMaxWaitingJobs,
			DefaultTask: fromResources(q.DefaultTask), MaxTask: fromResources(q.MaxTask),
			Submit: fromACL(q.Submit), Administer: fromACL(q.Administer),
			Masters: fromShare(&api.Share{Percent: q.MasterPercent}), Stopped: q.Stopped, Preemptible: q.Preemptible, Queues: queuesBelow(q.Name, children),
		})
	}
	return out
}

func fromShare(share *api.Share) any {
	switch {
	case share.GetPercent() > 0:
		return strconv.FormatFloat(share.GetPercent(), 'f', -1, 64) + "%"
	case share.GetResources() != nil:
		return fromResources(share.GetResources())
	}
	return nil
}

func fromResources(r *api.Resources) *resources {
	if r == nil {
		return nil
	}
	return &resources{r.Cpus, exactSize(r.MemoryBytes), r.Gpus, r.Counts}
}

func exactSize(bytes int64) string {
	if bytes == 0 {
		return ""
	}
	units := "BKMGT"
	for len(units) > 1 && bytes%1024 == 0 {
		bytes, units = bytes/1024, units[1:]
	}
	return strconv.FormatInt(bytes, 10) + units[:1]
}

func fromACL(list *api.ACL) *acl {
	if list == nil {
		return nil
	}
	return &acl{list.Users, list.Groups}
}
