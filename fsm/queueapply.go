package fsm

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

func (t *txn) applyQueues(r *api.ApplyQueuesRequest) *statepb.Result {
	next, err := compileQueues(r.Config)
	if err != nil {
		return refused(refuse(api.Error_INVALID, "%v", err))
	}
	for _, q := range t.queues.Ordered {
		use, kept := t.QueueUse(q.Name, ""), next.byName[q.Name]
		if use.Jobs() > 0 && len(q.Children) == 0 && (kept == nil || len(kept.Children) > 0) {
			return refused(refuse(api.Error_WRONG_STATE, sentence.QueueIsBusy, q.Name, use.RunningJobs, use.WaitingJobs))
		}
	}
	result := &statepb.Result{Changes: diffQueues(t.queues, next)}
	if !r.DryRun {
		maps.DeleteFunc(t.meta.SubmissionsByQueue, func(name string, _ int64) bool { return next.byName[name] == nil })
		t.moveQueueUse(next)
	}
	return result
}

func checkQueue(c *api.Queue) error {
	notInName := func(r rune) bool {
		return r != '-' && r != '_' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
	}
	if c.GetName() == "" || len(c.Name) > 64 || c.Name == rootName || strings.ContainsFunc(c.Name, notInName) {
		return errors.New(sentence.BadQueueName)
	}
	if c.Weight != 0 && !(c.Weight >= 0.001 && c.Weight <= 1e6) {
		return fmt.Errorf(sentence.BadWeight, c.Weight)
	}
	if !(c.MasterPercent >= 0 && c.MasterPercent <= 100) {
		return fmt.Errorf(sentence.BadMasterShare, c.MasterPercent)
	}
	if min(c.MaxRunningJobs, c.MaxWaitingJobs, c.UserMaxRunningJobs, c.UserMaxWaitingJobs) < 0 {
		return errors.New(sentence.NegativeJobLimit)
	}
	for _, s := range []*api.Share{c.Guarantee, c.Max, c.UserMax} {
		if p := s.GetPercent(); !(p >= 0 && p <= 100) || p > 0 && s.Resources != nil {
			return errors.New(sentence.BadShare)
		}
		if err := resource.CheckTotal(s.GetResources()); err != nil {
			return err
		}
	}
	if err := errors.Join(resource.Check(c.DefaultTask), resource.Check(c.MaxTask)); err != nil {
		return err
	}
	if len(c.DefaultTask.GetCounts()) > 0 {
		return errors.New(sentence.DefaultTaskHasCounts)
	}
	if exceeds(Share{amount: resource.FromAPI(c.DefaultTask)}, Share{amount: resource.FromAPI(c.MaxTask)}) {
		return errors.New(sentence.DefaultTaskTooLarge)
	}
	if exceeds(shareOf(c.Guarantee), shareOf(c.Max)) {
		return errors.New(sentence.GuaranteeAboveMaximum)
	}
	return nil
}

// exceeds compares percentages with percentages and amounts with amounts.
func exceeds(s, limit Share) bool {
	name, _ := Share{amount: limit.amount}.Exceeded(resource.Amount{}, s.amount, resource.Amount{})
	return name != "" || limit.percent > 0 && s.percent > limit.percent+1e-6
}

func checkGuarantees(parent *Queue) error {
	var sum Share
	for _, q := range parent.Children {
		sum = Share{sum.percent + q.Guarantee.percent, sum.amount.Plus(q.Guarantee.amount, 1)}
	}
	switch {
	case exceeds(sum, Share{percent: 100}):
		return fmt.Errorf(sentence.GuaranteesAboveCluster, sum.percent)
	case exceeds(sum, parent.Guarantee) || exceeds(sum, parent.Max):
		return fmt.Errorf(sentence.GuaranteesAboveParent, parent.Name)
	}
	// A parent with no guarantee of its own has those of its children, which must fit the cluster too.
	if parent.Parent == nil && promisedPercent(parent) > 100+1e-6 {
		return fmt.Errorf(sentence.GuaranteesAboveCluster, promisedPercent(parent))
	}
	return nil
}

func promisedPercent(q *Queue) (sum float64) {
	for _, child := range q.Children {
		sum += promisedPercent(child)
	}
	return max(sum, q.Guarantee.percent)
}

func diffQueues(old, next *Queues) (changes []string) {
	for _, q := range old.Ordered {
		if next.byName[q.Name] == nil {
			changes = append(changes, "- "+q.Name)
		}
	}
	for _, q := range next.Ordered {
		before := &api.Queue{Name: q.Name}
		if was := old.byName[q.Name]; was != nil {
			before = was.Config
		} else {
			changes = append(changes, "+ "+q.Name)
		}
		fields := before.ProtoReflect().Descriptor().Fields()
		for i := range fields.Len() {
			if from, to := describeField(before, fields.Get(i)), describeField(q.Config, fields.Get(i)); from != to {
				changes = append(changes, fmt.Sprintf(sentence.QueueFieldChanged, q.Name, fields.Get(i).Name(), from, to))
			}
		}
	}
	if !maps.Equal(old.Config.Counts, next.Config.Counts) {
		changes = append(changes, fmt.Sprintf(sentence.ClusterCountsChanged, old.counts, next.counts))
	}
	return changes
}

func describeField(q *api.Queue, field protoreflect.FieldDescriptor) string {
	m := q.ProtoReflect()
	if !m.Has(field) && field.Kind() != protoreflect.BoolKind {
		return "unset"
	}
	if field.Message() == nil {
		return m.Get(field).String()
	}
	switch value := m.Get(field).Message().Interface().(type) {
	case *api.Share:
		if value.Percent > 0 {
			return fmt.Sprintf("%v%%", value.Percent)
		}
		return resource.FromAPI(value.Resources).String()
	case *api.Resources:
		return resource.FromAPI(value).String()
	case *api.ACL:
		return fmt.Sprintf(sentence.UsersAndGroups, slices.Sorted(slices.Values(value.Users)), slices.Sorted(slices.Values(value.Groups)))
	}
	return "set"
}
