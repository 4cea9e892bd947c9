package fsm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

// DefaultQueue takes the jobs that name none.
const DefaultQueue = "default"

// rootName stands for the whole tree, so no queue may have it.
const rootName = "root"

// Queues is a checked queue configuration.
type Queues struct {
	Config *api.QueueConfig
	// Root stands above the top queues. It has no name and no limits.
	Root *Queue
	// Ordered lists parents before their children.
	Ordered []*Queue
	byName  map[string]*Queue
	counts  resource.Amount
}

// Queue is one queue of the tree.
type Queue struct {
	Name     string
	Config   *api.Queue
	Parent   *Queue
	Children []*Queue
	Weight   float64
	// MasterPercent is the nearest one up the tree.
	MasterPercent float64
	// Preemptible is set if this queue or one above it says so.
	Preemptible             bool
	Guarantee, Max, UserMax Share
	maxTask                 Share
	defaultTask             resource.Amount
}

// Share is a part of the cluster. Its zero value is no limit, or no guarantee.
type Share struct {
	percent float64
	amount  resource.Amount
}

// Of returns the amounts that a share stands for in a cluster.
func (s Share) Of(cluster resource.Amount) resource.Amount {
	if s.percent > 0 {
		return cluster.Percent(s.percent)
	}
	return s.amount
}

// Exceeded names a resource that a need would take past the share, with its limit, or is empty.
func (s Share) Exceeded(used, need, cluster resource.Amount) (name string, limit int64) {
	if s.percent == 0 && s.amount.IsZero() {
		return "", 0
	}
	limits := s.Of(cluster)
	for name, n := range need.All() {
		// A percentage that rounds down to no GPU still limits them.
		limited := limits.Get(name) > 0 || s.percent > 0 && name == resource.GPUs && cluster.GPUs > 0
		if limited && used.Get(name)+n > limits.Get(name) {
			return name, limits.Get(name)
		}
	}
	return "", 0
}

// Get returns a queue by its name, or by its path such as root.prod.etl, or nil.
func (qs *Queues) Get(name string) *Queue {
	if q := qs.byName[name]; q != nil || !strings.Contains(name, ".") {
		return q
	}
	path := strings.Split(strings.TrimPrefix(name, rootName+"."), ".")
	q := qs.Root
	for _, step := range path {
		if child := qs.byName[step]; child != nil && child.Parent == q {
			q = child
		} else {
			return nil
		}
	}
	return q
}

func (qs *Queues) leaf(name string) (*Queue, *api.Error) {
	q := qs.Get(name)
	if q == nil {
		return nil, refuse(api.Error_UNKNOWN_QUEUE, sentence.NoSuchQueue, name, qs.leavesUnder(qs.Root))
	}
	if len(q.Children) > 0 {
		return nil, refuse(api.Error_INVALID, sentence.QueueHasChildren, name, qs.leavesUnder(q))
	}
	return q, nil
}

func (qs *Queues) leavesUnder(top *Queue) string {
	var leaves []string
	for _, q := range qs.Ordered {
		if len(q.Children) == 0 && q.Under(top) {
			leaves = append(leaves, q.Name)
		}
	}
	if len(leaves) > 10 {
		leaves = append(leaves[:10], sentence.AndMore)
	}
	return strings.Join(leaves, ", ")
}

// OnNode returns the part of a need that a node must have: all but the cluster's own counts.
func (qs *Queues) OnNode(need resource.Amount) resource.Amount {
	if len(need.Counts) > 0 && len(qs.Config.Counts) > 0 {
		need.Counts = slices.DeleteFunc(slices.Clone(need.Counts), func(c resource.Count) bool {
			_, shared := qs.Config.Counts[c.Name]
			return shared
		})
	}
	return need
}

// Under reports whether q is top or lies below it.
func (q *Queue) Under(top *Queue) bool {
	for q != nil && q != top {
		q = q.Parent
	}
	return q != nil
}

// TakesJobsOf reports whether a queue's lists let a caller submit.
func (q *Queue) TakesJobsOf(caller *statepb.Caller) bool {
	acl := q.nearestACL((*api.Queue).GetSubmit)
	return acl == nil || allows(acl, caller)
}

// AdministeredBy reports whether a caller may control others' jobs in a queue, which may be nil.
func (q *Queue) AdministeredBy(caller *statepb.Caller) bool {
	if acl := q.nearestACL((*api.Queue).GetAdminister); acl != nil {
		return caller.GetAdmin() || allows(acl, caller)
	}
	return caller.GetAdmin() || caller.GetUnverified()
}

func (q *Queue) nearestACL(list func(*api.Queue) *api.ACL) *api.ACL {
	for ; q != nil; q = q.Parent {
		if acl := list(q.Config); acl != nil {
			return acl
		}
	}
	return nil
}

func allows(acl *api.ACL, caller *statepb.Caller) bool {
	return slices.Contains(acl.Users, "*") || slices.Contains(acl.Users, caller.GetUser()) ||
		slices.ContainsFunc(caller.GetGroups(), func(group string) bool { return slices.Contains(acl.Groups, group) })
}

func compileQueues(config *api.QueueConfig) (*Queues, error) {
	if n := len(config.GetQueues()); n == 0 || n > maxQueues {
		return nil, fmt.Errorf(sentence.BadQueueCount, maxQueues, n)
	}
	counts := &api.Resources{Counts: config.Counts}
	if err := resource.CheckTotal(counts); err != nil {
		return nil, fmt.Errorf(sentence.BadClusterCounts, err)
	}
	qs := &Queues{Config: config, Root: &Queue{Config: &api.Queue{}, Weight: 1, MasterPercent: defaultMasterPercent}, byName: map[string]*Queue{}, counts: resource.FromAPI(counts)}
	for _, c := range config.Queues {
		if err := checkQueue(c); err != nil {
			return nil, fmt.Errorf(sentence.BadQueue, c.GetName(), err)
		}
		if qs.byName[c.Name] != nil {
			return nil, fmt.Errorf(sentence.QueueNamedTwice, c.Name)
		}
		qs.byName[c.Name] = &Queue{
			Name: c.Name, Config: c, Weight: cmp.Or(c.Weight, 1), Guarantee: shareOf(c.Guarantee), Max: shareOf(c.Max), UserMax: shareOf(c.UserMax),
			maxTask: Share{amount: resource.FromAPI(c.MaxTask)}, defaultTask: resource.FromAPI(c.DefaultTask),
		}
	}
	for _, c := range config.Queues {
		q := qs.byName[c.Name]
		q.Parent = qs.Root
		if c.Parent != "" {
			q.Parent = qs.byName[c.Parent]
		}
		if q.Parent == nil {
			return nil, fmt.Errorf(sentence.NoSuchParent, c.Name, c.Parent)
		}
		q.Parent.Children = append(q.Parent.Children, q)
	}
	if err := qs.descend(qs.Root, 0); err != nil {
		return nil, err
	}
	if len(qs.Ordered) != len(config.Queues) {
		return nil, errors.New(sentence.QueueCycle)
	}
	return qs, nil
}

func shareOf(s *api.Share) Share { return Share{s.GetPercent(), resource.FromAPI(s.GetResources())} }

// descend lists the queues below one, and gives them what they inherit.
func (qs *Queues) descend(parent *Queue, depth int) error {
	if depth > maxQueueDepth {
		return fmt.Errorf(sentence.QueueTooDeep, parent.Name, maxQueueDepth)
	}
	if err := checkGuarantees(parent); err != nil {
		return err
	}
	for _, q := range parent.Children {
		q.Preemptible = q.Config.Preemptible || parent.Preemptible
		q.MasterPercent = cmp.Or(q.Config.MasterPercent, parent.MasterPercent)
		own, above := &q.defaultTask, parent.defaultTask
		own.MilliCPU, own.Memory, own.GPUs = cmp.Or(own.MilliCPU, above.MilliCPU), cmp.Or(own.Memory, above.Memory), cmp.Or(own.GPUs, above.GPUs)
		qs.Ordered = append(qs.Ordered, q)
		if err := qs.descend(q, depth+1); err != nil {
			return err
		}
	}
	return nil
}
