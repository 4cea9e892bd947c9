package share

import "sync"

// Usage counts in memory what each user holds of one pool. Its zero value is empty, and it is safe for concurrent use.
type Usage struct {
	mu    sync.Mutex
	held  map[string]Amount
	total Amount
}

// Take adds to what a user holds, unless that would pass their share.
func (l *Usage) Take(pool Pool, user string, more Amount) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := pool.Admit(user, l.held[user], l.total, more); err != nil {
		return err
	}
	l.add(user, more)
	return nil
}

// Add counts what a user has already, whatever their share.
func (l *Usage) Add(user string, more Amount) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(user, more)
}

// Release undoes Take or Add.
func (l *Usage) Release(user string, less Amount) { l.Add(user, less.Times(-1)) }

func (l *Usage) add(user string, more Amount) {
	if l.held == nil {
		l.held = map[string]Amount{}
	}
	l.total = l.total.Plus(more)
	if held := l.held[user].Plus(more); held == (Amount{}) {
		delete(l.held, user)
	} else {
		l.held[user] = held
	}
}

// Held returns what a user holds, and what all do.
func (l *Usage) Held(user string) (own, total Amount) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held[user], l.total
}

// MustGiveUp reports whether the total is past a limit and, if so, who holds most of the measure that is.
func (l *Usage) MustGiveUp(limit Amount) (user string, over bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	measure := func(a Amount) int64 { return a.Bytes }
	if l.total.Bytes <= limit.Bytes {
		if l.total.Items <= limit.Items {
			return "", false
		}
		measure = func(a Amount) int64 { return a.Items }
	}
	var most int64
	for name, held := range l.held {
		if n := measure(held); n > most || n == most && name < user {
			user, most = name, n
		}
	}
	return user, true
}
