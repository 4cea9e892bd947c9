package backup

import (
	"slices"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/internal/store/replica"
)

// Include says how much of the store a backup holds.
type Include string

const (
	// Files is the shipped files that lie on the servers' disks.
	Files Include = "files"
	// Disks is all that lies there, and so all that would be lost with the servers.
	Disks Include = "disks"
	// All is also what lies under --store.
	All Include = "all"
)

func (i Include) covers(o store.Object) bool {
	return i == All || o.Place == "" && (i == Disks || o.Segment == nil)
}

// HasSegments reports whether it covers those that are open.
func (i Include) HasSegments() bool { return i != Files }

// Count is a number of the store's files, and their size.
type Count struct {
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
}

// Tally counts files by their kind. Results include the rows of attempts.
type Tally struct {
	Shipped Count `json:"shipped"`
	Logs    Count `json:"logs"`
	Results Count `json:"results"`
	Input   Count `json:"input"`
}

// add takes nil for a shipped file.
func (t *Tally) add(segment *statepb.Segment, bytes int64) {
	count := &t.Shipped
	if segment != nil {
		count = t.ofClass(segment.Class)
	}
	count.Files, count.Bytes = count.Files+1, count.Bytes+bytes
}

func (t *Tally) ofClass(class statepb.Segment_Class) *Count {
	switch class {
	case statepb.Segment_LOGS:
		return &t.Logs
	case statepb.Segment_INPUT:
		return &t.Input
	}
	return &t.Results
}

// Sum counts all kinds together.
func (t Tally) Sum() Count {
	return Count{t.Shipped.Files + t.Logs.Files + t.Results.Files + t.Input.Files, t.Shipped.Bytes + t.Logs.Bytes + t.Results.Bytes + t.Input.Bytes}
}

// maxPlaces keeps a manifest small after any number of restores.
const maxPlaces = 16

// Inventory sorts all of a state's store by what becomes of it in a new cluster.
type Inventory struct {
	// Held has a copy, in a backup or in a data folder.
	Held Tally `json:"held"`
	// UnderStore has none, but lies in Places, where a new cluster reads it.
	UnderStore Tally    `json:"under_store"`
	Places     []string `json:"places"`
	// LeftOut is neither. The size of an open segment is not known, and counts as 0.
	LeftOut Tally `json:"left_out"`
}

// Copies says which of a state's files a backup or a data folder has.
type Copies struct {
	Whole map[replica.File]bool
	// Open has the sizes of open segments.
	Open map[replica.GrowingName]int64
}

// NewCopies returns an empty set.
func NewCopies() Copies { return Copies{map[replica.File]bool{}, map[replica.GrowingName]int64{}} }

// Inventory sorts a state's store by these copies.
func (c Copies) Inventory(view *fsm.View) Inventory {
	inventory := Inventory{Places: []string{}}
	for o := range store.Objects(view) {
		switch {
		case c.Whole[o.File]:
			inventory.Held.add(o.Segment, o.Size)
		case o.Place == "":
			inventory.LeftOut.add(o.Segment, o.Size)
		default:
			inventory.UnderStore.add(o.Segment, o.Size)
			if len(inventory.Places) < maxPlaces && !slices.Contains(inventory.Places, o.Place) {
				inventory.Places = append(inventory.Places, o.Place)
			}
		}
	}
	for _, segment := range OpenSegments(view) {
		if size, held := c.Open[store.GrowingName(segment)]; held {
			inventory.Held.add(segment, size)
		} else {
			inventory.LeftOut.add(segment, 0)
		}
	}
	return inventory
}

// OpenSegments returns those of a state that are not sealed.
func OpenSegments(view *fsm.View) []*statepb.Segment {
	return slices.DeleteFunc(slices.Collect(view.Segments()), fsm.IsSealed)
}
