package quota

import (
	"cmp"
	"slices"
)

// A server's disk is divided so that users can never take what Raft needs:
//
//	half, up to 32 GiB   Raft's reserve: a half for two snapshots of the state, a half for the log
//	the rest             the store, less a sixteenth for the audit log and all else
const maxReserveBytes = 32 << 30

// Room is what a server has, in bytes.
type Room struct {
	// Disk is what its log, snapshots and store hold, and its part of what is free beside them. It shrinks as other programs write.
	Disk int64
	// DiskSize and Memory do not change.
	DiskSize, Memory int64
	// StoreSize is the most that the store may hold, or 0 for no limit but the disk. With External, it does not lie on the disk.
	StoreSize int64
	External  bool
}

// Reserve returns the part of the disk that only Raft may use.
func (r Room) Reserve() int64 { return min(r.Disk/2, maxReserveBytes) }

// StoreDisk returns the part for the store.
func (r Room) StoreDisk() int64 { return r.Disk - r.Reserve() - r.Disk/16 }

// Store returns how much the store may hold.
func (r Room) Store() int64 {
	if r.External || r.StoreSize > 0 && r.StoreSize < r.StoreDisk() {
		return r.StoreSize
	}
	return r.StoreDisk()
}

// State returns how large the state may grow.
func (r Room) State() int64 { return min(r.Reserve()/4, r.Memory/2) }

// History returns how much of the state may be ended jobs, unless the operator says otherwise.
// It goes by the whole disk: what other programs take may be freed again, and expired jobs do not come back.
func (r Room) History() int64 {
	r.Disk = r.DiskSize
	return r.State() / 8
}

// Log returns how much users may write to the log between two snapshots. A snapshot is due at half of that,
// and some of the log stays behind it.
func (r Room) Log() int64 { return r.Reserve() / 8 }

// Common returns the room of a cluster. Everything must fit the smallest server, but one whose
// disk other programs have filled holds the rest back only if the quorum needs it.
func Common(servers []Room) Room {
	servers = slices.SortedFunc(slices.Values(servers), func(a, b Room) int { return cmp.Compare(b.Disk, a.Disk) })
	common := servers[len(servers)/2]
	for _, server := range servers {
		common.DiskSize, common.Memory = min(common.DiskSize, server.DiskSize), min(common.Memory, server.Memory)
	}
	common.Disk = min(common.Disk, common.DiskSize)
	return common
}
