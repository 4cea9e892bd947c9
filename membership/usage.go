package membership

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/hashicorp/memberlist"
)

// HostUsage is what a node measures of its host, other programs included. The ledger cannot know any of it.
//
// It travels in two ways. A noticeable change goes out in the node's entry, which all members relay. And each
// answer to a probe carries the latest figures, which keeps steady ones fresh with no announcement.
type HostUsage struct {
	FreeMemoryBytes, FreeDiskBytes int64
	// Load is the load average over a minute, and CPUs is how many the host has to bear it.
	Load float64
	CPUs int64
	// MeasuredAt is on this process's clock. It is zero if there are no figures, as from a server or
	// from a node of cluster version 1.
	MeasuredAt time.Time

	// stamp is when it was measured by the host's own clock, in Unix milliseconds.
	stamp int64
}

const mebibyte = 1 << 20

// noticeablyDiffers ignores the jitter of an idle host, so that an idle cluster announces nothing.
func (u HostUsage) noticeablyDiffers(old HostUsage) bool {
	byATenth := func(a, b int64) bool { return max(a, b)-min(a, b) > max(a, b)/10 }
	return byATenth(u.FreeMemoryBytes, old.FreeMemoryBytes) || byATenth(u.FreeDiskBytes, old.FreeDiskBytes) ||
		math.Abs(u.Load-old.Load) > max(0.5, float64(u.CPUs)/10)
}

// encode gives about 16 bytes, or none if there are no figures. A later release may append more.
func (u HostUsage) encode() (data []byte) {
	if u.MeasuredAt.IsZero() {
		return nil
	}
	for _, n := range []int64{u.FreeMemoryBytes / mebibyte, u.FreeDiskBytes / mebibyte, int64(math.Round(u.Load * 100)), u.CPUs, u.MeasuredAt.UnixMilli()} {
		data = binary.AppendVarint(data, n)
	}
	return data
}

// decodeUsage leaves MeasuredAt to the caller.
func decodeUsage(data []byte) (u HostUsage, ok bool) {
	var fields [5]int64
	for i := range fields {
		n, size := binary.Varint(data)
		if size <= 0 || n < 0 {
			return u, false
		}
		fields[i], data = n, data[size:]
	}
	return HostUsage{FreeMemoryBytes: fields[0] * mebibyte, FreeDiskBytes: fields[1] * mebibyte, Load: float64(fields[2]) / 100, CPUs: fields[3], stamp: fields[4]}, true
}

// afterEntry returns the figures to hold, in place of u, once an entry with these has arrived.
//
// An entry may have been relayed for minutes, so its arrival does not date it, and the host's clock may be set
// wrong. So that clock only says how much later than u the new figures are. For the first figures it is
// believed as far as it makes them older, until the answer to a probe dates them exactly.
func (u HostUsage) afterEntry(encoded []byte, now time.Time) HostUsage {
	next, ok := decodeUsage(encoded)
	if !ok || next.stamp <= u.stamp {
		return u
	}
	measured := time.UnixMilli(next.stamp)
	if !u.MeasuredAt.IsZero() {
		measured = u.MeasuredAt.Add(time.Duration(next.stamp-u.stamp) * time.Millisecond)
	}
	next.MeasuredAt = now.Add(-max(now.Sub(measured), 0))
	return next
}

// AckPayload is this member's answer to a probe: the age of its figures in milliseconds, and then the figures.
func (d delegate) AckPayload() []byte {
	usage := d.gossip.ownMeta().Host
	if usage.MeasuredAt.IsZero() {
		return nil
	}
	return append(binary.AppendVarint(nil, time.Since(usage.MeasuredAt).Milliseconds()), usage.encode()...)
}

// NotifyPingComplete takes the answer to a probe. Nobody has relayed it, so it needs no other clock than ours.
func (d delegate) NotifyPingComplete(node *memberlist.Node, _ time.Duration, payload []byte) {
	age, size := binary.Varint(payload)
	if size <= 0 || age < 0 {
		return
	}
	if usage, ok := decodeUsage(payload[size:]); ok {
		usage.MeasuredAt = time.Now().Add(-time.Duration(age) * time.Millisecond)
		d.gossip.view.setUsage(node, usage)
	}
}
