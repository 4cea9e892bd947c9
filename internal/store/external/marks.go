package external

import (
	"context"
	"fmt"
	"io"
	"strings"

	"example.com/jobtracker/internal/storage"
)

// Marks are small files in a cluster's place, by which `doctor` finds out whether all servers can write there and see the same.
// The sweep removes one that a crash leaves.
type Marks struct {
	*Places
	ClusterID func() string
}

func (m Marks) path(name string) storage.Path { return m.root.Join(m.ClusterID(), "checkup-"+name) }

// WriteMark makes a mark.
func (m Marks) WriteMark(ctx context.Context, name string) error {
	m.writing.RLock()
	defer m.writing.RUnlock()
	return m.client.WriteFrom(ctx, m.path(name), strings.NewReader(name))
}

// ReadMark fails unless this server can read a mark.
func (m Marks) ReadMark(ctx context.Context, name string) error {
	content, err := m.client.Open(ctx, m.path(name), 0, int64(len(name)))
	if err != nil {
		return err
	}
	defer content.Close()
	found, err := io.ReadAll(content)
	if err == nil && string(found) != name {
		return fmt.Errorf("%s does not hold what was written", m.path(name))
	}
	return err
}

// RemoveMark deletes a mark.
func (m Marks) RemoveMark(ctx context.Context, name string) error {
	return m.client.Remove(ctx, m.path(name))
}
