package share

// Reclaim gives up things until the rest fit a limit: each time the first that is left of whoever holds most.
// giveUp reports false for one that is in use. What a user cannot give up is not taken from others instead.
func Reclaim[T any](oldestFirst []T, limit Amount, holding func(T) (user string, held Amount), giveUp func(T) bool) {
	var usage Usage
	queues := map[string][]T{}
	for _, thing := range oldestFirst {
		user, held := holding(thing)
		usage.Add(user, held)
		queues[user] = append(queues[user], thing)
	}
	for {
		user, over := usage.MustGiveUp(limit)
		if !over {
			return
		}
		if len(queues[user]) == 0 {
			inUse, _ := usage.Held(user)
			usage.Release(user, inUse)
			continue
		}
		thing := queues[user][0]
		queues[user] = queues[user][1:]
		if _, held := holding(thing); giveUp(thing) {
			usage.Release(user, held)
		}
	}
}
