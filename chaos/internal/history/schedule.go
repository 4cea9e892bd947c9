package history

import "example.com/jobtracker/api"

// Slot is a time in seconds since 1970. Every schedule of a run has a slot each second.
type Slot = int64

// SlotRange includes both its ends.
type SlotRange struct {
	First Slot `json:"first"`
	Last  Slot `json:"last"`
}

// Has reports whether a slot is in the range.
func (r SlotRange) Has(slot Slot) bool { return r.First <= slot && slot <= r.Last }

// Schedule is one as it was made.
type Schedule struct {
	Name    string                   `json:"name"`
	Missed  api.ScheduleSpec_Missed  `json:"missed"`
	Overlap api.ScheduleSpec_Overlap `json:"overlap"`
	// First is the slot that its maker was told would come next.
	First Slot `json:"first"`
}

// SlotRecord is a schedule's own account of its slots, once it has been paused for good.
type SlotRecord struct {
	// Until is a slot that had come before the record was read.
	Until Slot `json:"until"`
	// Entries has the oldest first.
	Entries []SlotEntry `json:"entries"`
}

// SlotEntry is one slot, or several in a row that fared alike.
type SlotEntry struct {
	SlotRange
	Count    int64             `json:"count"`
	Outcome  api.Slots_Outcome `json:"outcome"`
	Reason   string            `json:"reason,omitempty"`
	Backfill bool              `json:"backfill,omitempty"`
	JobID    string            `json:"job_id,omitempty"`
	JobState api.Job_State     `json:"job_state,omitempty"`
}

// ScheduledBy is what a job's listing says of the schedule that made it.
type ScheduledBy struct {
	Schedule string `json:"schedule"`
	// At is in RFC 3339.
	At       string `json:"at"`
	Manual   bool   `json:"manual,omitempty"`
	Backfill bool   `json:"backfill,omitempty"`
}
