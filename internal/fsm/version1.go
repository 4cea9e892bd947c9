package fsm

// A log of version 1 must replay to the state that it gave, to the byte, since servers of two releases
// apply the same entries during an upgrade. This file holds all that only version 1 decides. Never change it.

func (v *View) atVersion1() bool { return v.Version() == firstVersion }

// leaveVersion1 gives the records of version 1 what version 2 expects of them.
func (t *txn) leaveVersion1() {
	t.dateCredentials()
}
