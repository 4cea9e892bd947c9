package fsm

import (
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
)

func (t *txn) emit(kind api.Event_Type, job *statepb.Job) *statepb.Event {
	t.meta.LastEvent++
	event := &statepb.Event{
		Sequence: t.meta.LastEvent, Type: kind, WallMicros: t.meta.WallMicros, Stamp: job.Profile.Stamp, Job: job.Profile.Seq,
		Name: Name(job), User: job.Profile.User, Queue: job.Status.Queue, State: job.Status.State, Priority: job.Status.Priority, Held: job.Status.Held,
	}
	t.appendEvent(event)
	for len(t.events) > EventWindow || t.sums.eventBytes > t.roomForEvents() {
		t.sums.eventBytes -= weighEvent(t.events[0])
		t.events = t.events[1:]
	}
	return event
}

func (v *View) appendEvent(event *statepb.Event) {
	v.events = append(v.events, event)
	v.sums.eventBytes += weighEvent(event)
}

func weighEvent(event *statepb.Event) int64 {
	return recordBytes + int64(len(event.Name)+len(event.User)+len(event.Queue))
}

// roomForEvents follows the room for history, and so the servers' disks.
func (v *View) roomForEvents() int64 {
	if v.atVersion1() {
		return share.Unlimited
	}
	return max(v.meta.Settings.GetRetainBytes()/2, minEventBytes)
}

// EventsForgotten returns the sequence number of the last event that is no longer kept, or 0.
func (v *View) EventsForgotten() uint64 { return v.meta.LastEvent - uint64(len(v.events)) }

// EventsAfter returns up to limit events after a sequence number, which must not be below EventsForgotten.
func (v *View) EventsAfter(sequence uint64, limit int) []*statepb.Event {
	newer := min(v.meta.LastEvent-min(sequence, v.meta.LastEvent), uint64(len(v.events)))
	events := v.events[len(v.events)-int(newer):]
	return slices.Clone(events[:min(limit, len(events))])
}

// Outbox yields the deliveries that are not done, from an ID on.
func (v *View) Outbox(from uint64) iter.Seq[*statepb.Delivery] { return v.outbox.span(from, always) }

// Delivery returns an item of the outbox, or nil.
func (v *View) Delivery(id uint64) *statepb.Delivery { return v.outbox.get(id) }

// OutboxSize counts the deliveries that are not done.
func (v *View) OutboxSize() int { return v.outbox.len() }

func (t *txn) enqueueDeliveries(job *statepb.Job, end *statepb.Event) {
	enqueue := func(url string) {
		t.enqueue(&statepb.Delivery{Event: end, WebhookUrl: url, Diagnostics: job.Status.Diagnostics, Schedule: t.newsOfRun(job)})
	}
	if url := job.Profile.Spec.WebhookUrl; url != "" {
		enqueue(url)
	}
	if t.meta.Settings.GetArchive() && (t.outbox.len() < MaxDeliveries || !t.atVersion1()) {
		enqueue("")
	}
}

func (t *txn) enqueue(d *statepb.Delivery) {
	t.meta.LastDelivery++
	d.Id, d.ExpiresAt = t.meta.LastDelivery, t.meta.Clock+deliveryLife
	t.putDelivery(d)
}

func (v *View) putDelivery(d *statepb.Delivery) {
	v.outbox.put(d.Id, d)
	v.indexDelivery(d, +1)
}

func (t *txn) dropDelivery(id uint64) {
	d := t.outbox.get(id)
	if d == nil {
		return
	}
	t.outbox.delete(id)
	t.indexDelivery(d, -1)
	if seq := d.Event.GetJob(); d.WebhookUrl == "" && t.jobs.get(seq).GetStatus().GetUnarchived() > 0 {
		t.changeJob(seq, func(job *statepb.Job) { job.Status.Unarchived-- })
	}
}

func (v *View) indexDelivery(d *statepb.Delivery, sign int64) {
	v.markTimer(timer{at: d.ExpiresAt, kind: deliveryTimer, task: TaskKey{Job: d.Id}}, sign)
	v.consume(d.Event.GetUser(), Deliveries, share.One(int64(proto.Size(d))).Times(sign))
}
