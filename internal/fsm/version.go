package fsm

import (
	"errors"
	"fmt"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/statepb"
)

// The cluster version is replicated. Entries and snapshots are written at it, whatever the build
// that writes them, so an older build can take a newer one's place until an operator raises it.
// New commands are listed in introducedIn; new fields and new decisions must test Meta.ClusterVersion.

// firstVersion is where every log begins, so that all builds replay it alike.
const firstVersion = 1

// introducedIn returns the cluster version that a command needs.
func introducedIn(*statepb.Command) uint32 { return firstVersion }

// tooNew is the error for data of a version that this build does not read.
type tooNew uint32

func (e tooNew) Error() string {
	return fmt.Sprintf("it has format version %d, and this jobtracker reads up to %d: the cluster's upgrade was finalized, so run the newer jobtracker here too", uint32(e), FormatVersion)
}

// Is tells it from damage.
func (tooNew) Is(target error) bool { return target == errors.ErrUnsupported }

// Pack is PackEntry at the cluster's version.
func (v *View) Pack(clock, wallMicros int64, commands [][]byte) []byte {
	data := PackEntry(clock, wallMicros, commands)
	data[0] = byte(v.meta.ClusterVersion)
	return data
}

// Gate refuses a command that some voter might not understand. Ask it before proposing.
func (v *View) Gate(command *statepb.Command) *api.Error {
	if needed := introducedIn(command); needed > v.meta.ClusterVersion {
		return refuse(api.Error_VERSION_MISMATCH, "this needs cluster version %d, and the cluster is at %d; upgrade every server, then run `jobtracker cluster upgrade --finalize`", needed, v.meta.ClusterVersion)
	}
	return nil
}
