// Package queuefile reads and writes the queue file: a tree of queues, and the counts that the whole
// cluster shares. It checks the file's form; the servers check that the numbers make sense together.
package queuefile

import (
	"errors"
	"fmt"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/cli/conffile"
)

// Decode returns the configuration, with parents before their children.
func Decode(document *conffile.Node) (*api.QueueConfig, error) {
	t := tree{names: map[string]bool{}}
	config := &api.QueueConfig{}
	err := document.Fields(map[string]conffile.Reader{
		"queues": func(n *conffile.Node) error { return t.addAll(n, "") },
		"counts": readCounts(&config.Counts, false),
	})
	if err != nil {
		return nil, err
	}
	config.Queues = t.queues
	if len(config.Queues) == 0 {
		return nil, document.Errorf("the file lists no queues; the least is \"queues: [{name: default}]\"")
	}
	return config, nil
}

type tree struct {
	queues []*api.Queue
	names  map[string]bool
}

// addAll takes a list of queues that each have a name, or names with their queues.
func (t *tree) addAll(n *conffile.Node, parent string) error {
	if n.IsList() {
		for _, item := range n.Items() {
			if err := t.add(item, &api.Queue{Parent: parent}); err != nil {
				return err
			}
		}
		return nil
	}
	if !n.IsMapping() {
		return errors.New("expected a list of queues, each starting \"- name: \"")
	}
	return n.Each(func(entry conffile.Entry) error {
		return t.add(entry.Value, &api.Queue{Name: strings.TrimSpace(entry.Name()), Parent: parent})
	})
}

func (t *tree) add(n *conffile.Node, q *api.Queue) error {
	var children *conffile.Node
	key := q.Name
	err := n.Fields(map[string]conffile.Reader{
		"name":                  conffile.Into(&q.Name, conffile.Word),
		"guarantee":             readShare(&q.Guarantee, false),
		"weight":                conffile.Into(&q.Weight, parseWeight),
		"max":                   readShare(&q.Max, true),
		"max_running_jobs":      conffile.Into(&q.MaxRunningJobs, conffile.Count),
		"max_waiting_jobs":      conffile.Into(&q.MaxWaitingJobs, conffile.Count),
		"user_max":              readShare(&q.UserMax, true),
		"user_max_running_jobs": conffile.Into(&q.UserMaxRunningJobs, conffile.Count),
		"user_max_waiting_jobs": conffile.Into(&q.UserMaxWaitingJobs, conffile.Count),
		"default_task":          readResources(&q.DefaultTask, false),
		"max_task":              readResources(&q.MaxTask, true),
		"submit":                readACL(&q.Submit),
		"administer":            readACL(&q.Administer),
		"masters":               conffile.Into(&q.MasterPercent, parseMasters),
		"stopped":               conffile.Into(&q.Stopped, conffile.Bool),
		"preemptible":           conffile.Into(&q.Preemptible, conffile.Bool),
		"queues":                func(n *conffile.Node) error { children = n; return nil },
	})
	switch {
	case err != nil:
		return err
	case q.Name == "":
		return n.Errorf("this queue has no name")
	case key != "" && key != q.Name:
		return n.Errorf("the queue %q is given the name %q too; keep one", key, q.Name)
	case t.names[q.Name]:
		return n.Errorf("there is a queue %q already; names are unique in the whole tree", q.Name)
	}
	if err := n.Each(refuseBlankACL); err != nil {
		return err
	}
	t.queues, t.names[q.Name] = append(t.queues, q), true
	if children == nil {
		return nil
	}
	return children.Place("queues", t.addAll(children, q.Name))
}

// refuseBlankACL stops a list that was meant to shut everybody out from letting everybody in.
func refuseBlankACL(entry conffile.Entry) error {
	if key := conffile.Fold(entry.Name()); entry.Value.Null() && (key == "submit" || key == "administer") {
		return entry.Key.Errorf("%s is blank; write \"*\" for everybody or {} for nobody, or remove the line", key)
	}
	return nil
}

func parseWeight(text string) (float64, error) {
	weight, err := conffile.Number(text)
	if err != nil || weight == 0 {
		return 0, fmt.Errorf("%.60q is not a number above 0, such as 2 or 0.5", text)
	}
	return weight, nil
}

func readShare(target **api.Share, isLimit bool) conffile.Reader {
	return func(n *conffile.Node) error {
		share := &api.Share{}
		*target = share
		if n.IsMapping() {
			return readResources(&share.Resources, isLimit)(n)
		}
		text, err := n.Text()
		if err != nil {
			return err
		}
		number, isPercent := strings.CutSuffix(strings.TrimSpace(text), "%")
		share.Percent, err = conffile.Number(number)
		switch {
		case err != nil || !isPercent || share.Percent > 100:
			return fmt.Errorf("%.60q is not a share; write a percentage up to 100%%, such as 30%%, or amounts, such as {cpus: 8, memory: 32G}", text)
		case share.Percent == 0 && isLimit:
			return errors.New("0% would let nothing run; to take no new jobs, write \"stopped: true\"")
		}
		return nil
	}
}

func parseMasters(text string) (float64, error) {
	number, isPercent := strings.CutSuffix(strings.TrimSpace(text), "%")
	percent, err := conffile.Number(number)
	if err != nil || !isPercent || percent == 0 || percent > 100 {
		return 0, fmt.Errorf("%.60q is not the masters' share; write a percentage above 0%% and up to 100%%, such as 25%%", text)
	}
	return percent, nil
}

func readResources(target **api.Resources, isLimit bool) conffile.Reader {
	return func(n *conffile.Node) error {
		r := &api.Resources{}
		*target = r
		return n.Fields(map[string]conffile.Reader{
			"cpus":   readAmount(&r.Cpus, conffile.Number, isLimit),
			"memory": readAmount(&r.MemoryBytes, units.ParseBytes, isLimit),
			"gpus":   readAmount(&r.Gpus, conffile.Count, isLimit),
			"counts": readCounts(&r.Counts, isLimit),
		})
	}
}

// readAmount refuses a limit of 0, which the servers would take for no limit: the opposite of what it says.
func readAmount[T int64 | float64](target *T, parse func(string) (T, error), isLimit bool) conffile.Reader {
	return func(n *conffile.Node) error {
		if err := conffile.Into(target, parse)(n); err != nil || *target > 0 || !isLimit {
			return err
		}
		return errors.New("a limit must be more than 0; for no limit, leave it out")
	}
}

func readCounts(target *map[string]int64, isLimit bool) conffile.Reader {
	return func(n *conffile.Node) error {
		*target = map[string]int64{}
		return n.Each(func(entry conffile.Entry) error {
			var count int64
			err := readAmount(&count, conffile.Count, isLimit)(entry.Value)
			(*target)[strings.TrimSpace(entry.Name())] = count
			return entry.Value.Place(entry.Name(), err)
		})
	}
}

func readACL(target **api.ACL) conffile.Reader {
	return func(n *conffile.Node) error {
		acl := &api.ACL{}
		*target = acl
		switch {
		case n.IsMapping():
			return n.Fields(map[string]conffile.Reader{"users": readNames(&acl.Users), "groups": readNames(&acl.Groups)})
		case n.IsList():
			return readNames(&acl.Users)(n)
		}
		text, err := n.Text()
		if err != nil {
			return err
		}
		// Hadoop's form: users, one space, groups.
		if strings.TrimSpace(text) == "*" {
			text = "*"
		}
		users, groups, _ := strings.Cut(strings.TrimRight(text, " "), " ")
		groups = strings.TrimSpace(groups)
		if strings.HasSuffix(users, ",") || strings.HasPrefix(groups, ",") || strings.Contains(groups, " ") {
			return fmt.Errorf("in %.60q it is unclear where the users end; write \"user1,user2 group1,group2\" with one space, or {users: [...], groups: [...]}", text)
		}
		acl.Users, acl.Groups = units.List(users), units.List(groups)
		return nil
	}
}

func readNames(target *[]string) conffile.Reader {
	return func(n *conffile.Node) error {
		texts, err := n.Texts()
		*target = units.List(strings.Join(texts, ","))
		return err
	}
}
