package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// A restore or a recovery makes a new cluster, so that the old one's members can do nothing to it.
// Its ID is the founding ID, a dash and its epoch, by which those members recognise their successor.

// SuccessorID returns the ID of the cluster that follows another in a new epoch.
func SuccessorID(clusterID string, epoch uint64) string {
	founding, _ := splitClusterID(clusterID)
	return founding + "-" + strconv.FormatUint(epoch, 10)
}

// Succeeds reports whether a cluster is a later epoch of another.
func Succeeds(later, earlier string) bool {
	founding, epoch := splitClusterID(later)
	earlierFounding, earlierEpoch := splitClusterID(earlier)
	return founding == earlierFounding && epoch > earlierEpoch
}

func splitClusterID(clusterID string) (founding string, epoch uint64) {
	founding, rest, _ := strings.Cut(clusterID, "-")
	epoch, _ = strconv.ParseUint(rest, 10, 64) // none in a cluster's first epoch
	return founding, epoch
}

// Succeed durably moves the folder to a later epoch of its cluster, or binds it to one if it has none.
func (d *Dir) Succeed(clusterID string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	next := d.identity
	if next.ClusterID != "" && next.ClusterID != clusterID && !Succeeds(clusterID, next.ClusterID) {
		return fmt.Errorf("cluster %q does not follow %s, to which %s belongs", clusterID, next.ClusterID, d.path)
	}
	next.ClusterID = clusterID
	return d.save(next)
}

// OpenExisting is Open for a folder that has an identity already, whatever its name.
func OpenExisting(path string, role Role) (*Dir, error) {
	data, err := os.ReadFile(filepath.Join(path, identityFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not the data folder of a %s: it has no %s", path, role, identityFile)
	}
	var found identity
	if err == nil {
		err = json.Unmarshal(data, &found)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the identity in %s: %w", path, err)
	}
	return Open(path, NameOf(found.ID), role)
}
