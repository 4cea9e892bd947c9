package rpc

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/membership"
)

// hostUsageOf gives an age and not a time, so that the caller's clock does not matter.
func hostUsageOf(member membership.Member) *api.HostUsage {
	usage := member.Host
	if usage.MeasuredAt.IsZero() {
		return nil
	}
	return &api.HostUsage{
		FreeMemoryBytes: usage.FreeMemoryBytes, FreeDiskBytes: usage.FreeDiskBytes, Load: usage.Load, Cpus: usage.CPUs,
		Age: durationpb.New(time.Since(usage.MeasuredAt).Truncate(time.Second)),
	}
}
