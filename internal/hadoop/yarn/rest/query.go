package rest

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

// query reads parameters, and keeps the first error.
type query struct {
	url.Values
	err error
}

// list joins every value of the parameters, each of which may be a comma list.
func (q *query) list(names ...string) (items []string) {
	for _, name := range names {
		items = append(items, units.List(strings.Join(q.Values[name], ","))...)
	}
	return items
}

// number returns nil for a parameter that is absent.
func (q *query) number(name string, least int64) *int64 {
	if q.Get(name) == "" {
		return nil
	}
	n, err := strconv.ParseInt(q.Get(name), 10, 64)
	if q.err == nil && (err != nil || n < least) {
		q.err = badRequest("%s must be a whole number of at least %d, not %.40q", name, least, q.Get(name))
	}
	return &n
}

// span reads PREFIXBegin and PREFIXEnd, which are in milliseconds since 1970.
func (q *query) span(prefix string) (begin, end *int64) {
	begin, end = q.number(prefix+"Begin", 0), q.number(prefix+"End", 0)
	if q.err == nil && begin != nil && end != nil && *end < *begin {
		q.err = badRequest("%sEnd is before %[1]sBegin", prefix)
	}
	return begin, end
}

// enum names an enum's values as Java does, without the prefix that they have on the wire.
type enum[E ~int32] struct {
	prefix string
	values map[string]int32
}

var (
	applicationStates = enum[yarnpb.YarnApplicationState]{"", yarnpb.YarnApplicationState_value}
	finalStatuses     = enum[yarnpb.FinalApplicationStatus]{"APP_", yarnpb.FinalApplicationStatus_value}
	nodeStates        = enum[yarnpb.NodeState]{"NS_", yarnpb.NodeState_value}
	resourceTypes     = enum[yarnpb.LocalResourceType]{"", yarnpb.LocalResourceType_value}
	visibilities      = enum[yarnpb.LocalResourceVisibility]{"", yarnpb.LocalResourceVisibility_value}
)

func (e enum[E]) parse(what, name string) (E, error) {
	value, known := e.values[e.prefix+strings.ToUpper(name)]
	if !known {
		choices := slices.Sorted(maps.Keys(e.values))
		for i, choice := range choices {
			choices[i] = strings.TrimPrefix(choice, e.prefix)
		}
		return 0, badRequest("%s is one of %s, not %.40q", what, strings.Join(choices, ", "), name)
	}
	return E(value), nil
}

func (e enum[E]) in(q *query, names ...string) (values []E) {
	for _, name := range q.list(names...) {
		value, err := e.parse(names[0], name)
		values, q.err = append(values, value), cmp.Or(q.err, err)
	}
	return values
}
