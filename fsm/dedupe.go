package fsm

import (
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
)

// Keys, request IDs and reserved job IDs each have a record, a timer and a place in their user's consumption.

// KnowsRequest reports whether a user's request ID has a result already.
func (v *View) KnowsRequest(user, id string) bool { return v.requests.get(names{user, id}) != nil }

// IsRepeat reports whether a submission's key or ID makes it a repeat or a conflict, and so no new job.
func (v *View) IsRepeat(user string, s *statepb.Submission) bool {
	_, answer := v.findRepeat(user, s)
	return answer != nil
}

func (v *View) putKey(key *statepb.Key) {
	v.keys.put(names{key.User, key.Key}, key)
	v.indexKey(key, +1)
}

func (v *View) dropKey(key *statepb.Key) {
	v.keys.delete(names{key.User, key.Key})
	v.indexKey(key, -1)
}

func (v *View) indexKey(key *statepb.Key, sign int64) {
	v.markTimer(timer{at: key.ExpiresAt, kind: keyTimer, name: names{key.User, key.Key}}, sign)
	v.consume(key.User, Keys, share.One(WeighKey(key.Key)).Times(sign))
}

func (v *View) putRequest(r *statepb.Request) {
	v.requests.put(names{r.User, r.Id}, r)
	v.indexRequest(r, +1)
}

func (v *View) dropRequest(r *statepb.Request) {
	v.requests.delete(names{r.User, r.Id})
	v.indexRequest(r, -1)
}

func (v *View) indexRequest(r *statepb.Request, sign int64) {
	v.markTimer(timer{at: r.ExpiresAt, kind: requestTimer, name: names{r.User, r.Id}}, sign)
	v.consume(r.User, Requests, share.One(WeighKey(r.Id)+int64(len(r.Result))).Times(sign))
}

func (v *View) putReservedID(r *statepb.Reservation) {
	v.reservedIDs.put(r.Job, r)
	v.indexReservedID(r, +1)
}

func (v *View) dropReservedID(seq uint64) {
	if r := v.reservedIDs.get(seq); r != nil {
		v.reservedIDs.delete(seq)
		v.indexReservedID(r, -1)
	}
}

func (v *View) indexReservedID(r *statepb.Reservation, sign int64) {
	v.markTimer(timer{at: r.ExpiresAt, kind: reservedIDTimer, task: TaskKey{Job: r.Job}}, sign)
	v.consume(r.User, ReservedIDs, share.One(recordBytes).Times(sign))
}
