// Package slots is the leader's part of schedules: it works out which slots are due, and what each is to do.
//
// [Advance], [Backfill] and [Settle] are pure. Each reads a view and a time, and returns one command, which the state
// machine drops if the schedule has changed meanwhile. A slot that is to run is first put on record as waiting, and
// starts from there. So catching up, waiting for an earlier run and backfilling are one mechanism, and outlast a leader.
//
// A [Runner] proposes those commands while its server leads, and [Clocks] keeps it from doing so by a wrong clock.
package slots
