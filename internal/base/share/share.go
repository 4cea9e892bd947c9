// Package share divides what is limited among users, so that none can use it all up.
//
// There is one rule: a user may hold three quarters of what the others leave. It needs no list of users
// and no setting for each. One who is alone gets most of the whole, any number who flood end up with
// equal parts, and some is always left for one who holds little.
//
// Where room can be taken back, as from history or a cache, it is taken from whoever holds most.
package share

import (
	"fmt"
	"math"

	"example.com/jobtracker/internal/base/units"
)

// Amount counts things and their size.
type Amount struct{ Items, Bytes int64 }

// One is a single thing of a size.
func One(bytes int64) Amount { return Amount{1, bytes} }

// Plus returns a + b.
func (a Amount) Plus(b Amount) Amount { return Amount{a.Items + b.Items, a.Bytes + b.Bytes} }

// Minus returns a - b.
func (a Amount) Minus(b Amount) Amount { return Amount{a.Items - b.Items, a.Bytes - b.Bytes} }

// Times returns n × a.
func (a Amount) Times(n int64) Amount { return Amount{n * a.Items, n * a.Bytes} }

// Unlimited is the limit of a measure that has none.
const Unlimited = math.MaxInt64

// Pool is something that users share.
type Pool struct {
	// Name is a plural, such as "staged files".
	Name  string
	Limit Amount
	// Remedy tells a user who is refused what to do.
	Remedy string
}

// Of returns the most that a user may hold, given what they and all users together hold now.
func (p Pool) Of(own, total Amount) Amount {
	left := p.Limit.Minus(total.Minus(own))
	// Rounded up, so that a limit of one admits one.
	threeQuarters := func(n int64) int64 { return max(n-n/4, 0) }
	return Amount{threeQuarters(left.Items), threeQuarters(left.Bytes)}
}

// Admit returns a *Refusal if a user may not have more.
func (p Pool) Admit(user string, own, total, more Amount) error {
	most := p.Of(own, total)
	switch {
	case more.Items > 0 && more.Items > most.Items-own.Items:
		return &Refusal{fmt.Sprintf("user %.128s has %d %s, and %d more would pass their share, which is now %d of the limit of %d; %s",
			user, own.Items, p.Name, more.Items, most.Items, p.Limit.Items, p.Remedy)}
	case more.Bytes > 0 && more.Bytes > most.Bytes-own.Bytes:
		return &Refusal{fmt.Sprintf("user %.128s has %s of %s, and %s more would pass their share, which is now %s of the limit of %s; %s",
			user, units.Bytes(own.Bytes), p.Name, units.Bytes(more.Bytes), units.Bytes(most.Bytes), units.Bytes(p.Limit.Bytes), p.Remedy)}
	}
	return nil
}

// Refusal names the user, the pool and the numbers.
type Refusal struct{ message string }

func (r *Refusal) Error() string { return r.message }
