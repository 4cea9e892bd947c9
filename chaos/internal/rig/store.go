package rig

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// isStoreStep reports whether a write is to an open segment, or of a whole file of the store.
func isStoreStep(step string) bool { return step == "store" || step == "stage" }

// StoreFiles returns the names of a server's copies of the store's whole files. Each begins with its digest.
func (m *Member) StoreFiles() (names []string) {
	entries, _ := os.ReadDir(m.StorePath("")) // A server that has been wiped has no folder yet.
	for _, entry := range entries {
		if strings.Index(entry.Name(), "-") == 2*sha256.Size {
			names = append(names, entry.Name())
		}
	}
	return names
}

// StorePath returns where a server keeps its copy of a file.
func (m *Member) StorePath(name string) string { return filepath.Join(m.Dir, "files", name) }

// IsSound reports whether a server's copy of a file matches its digest. It fails if there is none.
func (m *Member) IsSound(name string) (bool, error) {
	data, err := os.ReadFile(m.StorePath(name))
	return err == nil && strings.HasPrefix(name, fmt.Sprintf("%x", sha256.Sum256(data))), err
}

// CheckStore names a damaged copy, if any server has one.
func (r *Rig) CheckStore() error {
	for _, m := range r.Servers {
		for _, name := range m.StoreFiles() {
			if sound, err := m.IsSound(name); err == nil && !sound {
				return fmt.Errorf("server %s has not repaired its copy of the store's file %s", m.Name, name)
			}
		}
	}
	return nil
}
