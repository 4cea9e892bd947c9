package fsm

import (
	"hash/fnv"
	"slices"

	"example.com/jobtracker/internal/model/ability"
	"example.com/jobtracker/internal/model/statepb"
)

// Users who have no account on a node run under an ID from this range, which lies above what
// systemd gives to containers and below the IDs that some programs take for negative.
const (
	FirstUID = 1_900_000_000
	UIDs     = 100_000_000
)

// uidFor returns the ID of a new job's user, if its plan needs one. An ID is never taken back, since files
// outlast jobs. It comes from the name, so a user gets the same one after a restore and in another cluster.
func (t *txn) uidFor(user string, plan []*statepb.StagePlan) uint32 {
	if !slices.Contains(plan[0].Needs, ability.Accounts) {
		return 0
	}
	if account := t.uids.get(user); account != nil {
		return account.Uid
	}
	hash := fnv.New64a()
	hash.Write([]byte(user))
	offset := uint32(hash.Sum64() % UIDs)
	for t.uidOwners.get(FirstUID+offset) != nil {
		offset = (offset + 1) % UIDs
	}
	t.putAccount(&statepb.Account{User: user, Uid: FirstUID + offset})
	return FirstUID + offset
}

func (v *View) putAccount(account *statepb.Account) {
	v.uids.put(account.User, account)
	v.uidOwners.put(account.Uid, account)
}
