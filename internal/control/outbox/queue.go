package outbox

import (
	"time"

	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/model/statepb"
)

// lane is one user's way to one receiver.
type lane struct{ user, receiver string }

// item is a delivery with its tries so far.
type item struct {
	delivery *statepb.Delivery
	lane     lane
	// err is why the last try failed, and due is pause after that.
	err   error
	pause time.Duration
	due   time.Time
}

// queue decides which deliveries start. A step costs by the users who wait, however many deliveries and receivers they have.
type queue struct {
	pool    share.Pool
	workers share.Usage
	perLane int
	// ready holds, by user, the items that lack only a worker. inLane counts those and the ones under way.
	ready  map[string][]*item
	inLane map[lane]int
	// behind holds the items whose lane is full.
	behind map[lane][]*item
	// paused holds the failed items by their pause, so each list is in the order in which they are due.
	paused map[time.Duration][]*item
}

func newQueue(workers, perLane int) *queue {
	return &queue{
		pool: share.Pool{Name: "deliveries under way", Limit: share.Amount{Items: int64(workers)}}, perLane: perLane,
		ready: map[string][]*item{}, inLane: map[lane]int{}, behind: map[lane][]*item{}, paused: map[time.Duration][]*item{},
	}
}

func (q *queue) add(it *item) {
	if q.inLane[it.lane] == q.perLane {
		q.behind[it.lane] = append(q.behind[it.lane], it)
		return
	}
	q.inLane[it.lane]++
	q.ready[it.lane.user] = append(q.ready[it.lane.user], it)
}

func (q *queue) addDue(now time.Time) {
	for pause := range q.paused {
		for len(q.paused[pause]) > 0 && q.paused[pause][0].due.Before(now) {
			q.add(takeFirst(q.paused, pause))
		}
	}
}

// start gives a worker to each item whose user has room for one. Each must be passed to finish.
func (q *queue) start() (started []*item) {
	for user := range q.ready {
		for len(q.ready[user]) > 0 && q.workers.Take(q.pool, user, share.One(0)) == nil {
			started = append(started, takeFirst(q.ready, user))
		}
	}
	return started
}

func (q *queue) finish(it *item, now time.Time) {
	q.workers.Release(it.lane.user, share.One(0))
	q.inLane[it.lane]--
	if q.inLane[it.lane] == 0 {
		delete(q.inLane, it.lane)
	}
	if len(q.behind[it.lane]) > 0 {
		q.add(takeFirst(q.behind, it.lane))
	}
	if it.err != nil {
		it.pause = min(max(2*it.pause, firstPause), maxPause)
		it.due = now.Add(it.pause)
		q.paused[it.pause] = append(q.paused[it.pause], it)
	}
}

// takeFirst leaves no empty list in the map.
func takeFirst[K comparable](lists map[K][]*item, key K) *item {
	list := lists[key]
	lists[key] = list[1:]
	if len(list) == 1 {
		delete(lists, key)
	}
	return list[0]
}
