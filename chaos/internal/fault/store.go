package fault

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/executor"
)

const (
	damagedFiles = 8
	// lastOutage lets some tasks end while their outputs can reach only the servers that are about to be lost.
	lastOutage = 800 * ms
)

// refuseStoreWrites fails some servers' writes to the store while something is done, and counts those. Raft's go on.
func refuseStoreWrites(servers []*rig.Member, meanwhile func()) (writes int64, err error) {
	for _, m := range servers {
		before, failure := m.SetDisk(rig.Disk{Full: true, OnlyStore: true})
		writes, err = writes-before.DiskHits, errors.Join(err, failure)
	}
	if err == nil {
		meanwhile()
	}
	for _, m := range servers {
		after, failure := m.SetDisk(rig.Disk{})
		writes, err = writes+after.DiskHits, errors.Join(err, failure)
	}
	return writes, err
}

func fillStore(s *injection) error {
	targets := s.pick(s.Rig.Servers, s.minority()+1)
	writes, err := refuseStoreWrites(targets, func() {
		s.begin(targets...)
		s.wait()
	})
	if err == nil {
		s.show(writes > 0, "writes failed: %d", writes)
	}
	return err
}

// wipeLeader destroys the only copy of all that was written meanwhile, none of which may have been acknowledged.
func wipeLeader(s *injection) error {
	if err := s.await(s.Rig.AwaitVoters); err != nil {
		return err
	}
	if err := s.findLeader(); err != nil {
		return err
	}
	writes, err := refuseStoreWrites(rig.Without(s.Rig.Servers, s.leader), func() {
		s.begin(s.leader)
		s.wait()
		s.leader.Kill()
	})
	if s.leader.Running() {
		return err
	}
	s.show(true, "the followers' writes failed: %d; killed and reaped process %d", writes, s.leader.PID())
	if err := errors.Join(err, os.RemoveAll(s.leader.Dir), s.leader.Start()); err != nil {
		return err
	}
	return s.awaitVote(s.leader)
}

// damageStore takes only files of which all the others have a sound copy, so the loss of a minority still leaves one.
func damageStore(s *injection) error {
	target := s.pick(s.Rig.Servers, 1)[0]
	s.SparesStore = true
	s.begin(target)
	names := target.StoreFiles()
	s.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	damaged := 0
	for _, name := range names {
		lacksIt := func(m *rig.Member) bool {
			sound, _ := m.IsSound(name)
			return !sound
		}
		// The server may have dropped the file since it was listed.
		if damaged < damagedFiles && !slices.ContainsFunc(s.Rig.Servers, lacksIt) && damage(target.StorePath(name), s.random) == nil {
			damaged++
		}
	}
	s.show(damaged > 0, "files changed, cut short or deleted: %d", damaged)
	s.wait()
	return nil
}

func damage(path string, random *rand.Rand) error {
	data, err := os.ReadFile(path)
	if err != nil || len(data) == 0 {
		return cmp.Or(err, errors.New("it is empty"))
	}
	at := random.IntN(len(data))
	switch random.IntN(4) {
	case 0:
		return os.Remove(path)
	case 1:
		return os.Truncate(path, int64(at))
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt([]byte{^data[at]}, int64(at))
	return errors.Join(err, file.Close())
}

// Destroy ends every node and a minority of the servers, the leader among them, and deletes their folders.
// It leaves the rig of no use for anything but reading.
func Destroy(ctx context.Context, r *rig.Rig, now func() time.Duration) (*history.Loss, error) {
	loss := &history.Loss{Span: history.Span{Start: now()}}
	waiting, cancel := context.WithTimeout(ctx, 2*awaitLimit)
	defer cancel()
	leader, _, err := r.Leader(waiting)
	if err != nil {
		return loss, err
	}
	servers := append([]*rig.Member{leader}, rig.Without(r.Servers, leader)...)
	lost, left := servers[:len(servers)/2], servers[len(servers)/2:]
	targets := slices.Concat(lost, r.Nodes)
	loss.Servers = rig.Names(lost...)
	if _, err := refuseStoreWrites(left, func() {
		loop.Sleep(ctx, lastOutage)
		killAtOnce(targets)
	}); err != nil {
		return loss, err
	}
	err = errors.Join(rig.AskAll(r.Nodes, func(node *rig.Member) error { return node.KillTasks(ctx) })...)
	for _, m := range targets {
		err = errors.Join(err, executor.RemoveAll(m.Dir))
	}
	loss.End = now()
	return loss, err
}
