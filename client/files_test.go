package client_test

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/storage/bundle"
)

func TestWhatIsTooLargeIsRefusedBeforeItIsRead(t *testing.T) {
	if bundle.MaxBytes != fsm.MaxFileBytes {
		t.Fatalf("clients stop at %d bytes, and servers at %d", bundle.MaxBytes, fsm.MaxFileBytes)
	}
	// The files are sparse, there is nowhere to pack a folder, and no server is there to refuse them.
	dir := t.TempDir()
	t.Setenv("TMPDIR", filepath.Join(dir, "absent"))
	for name, size := range map[string]int64{"large": bundle.MaxBytes + 1, "folder/a": 600 << 20, "folder/below/b": 600 << 20} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600), os.Truncate(path, size)); err != nil {
			t.Fatal(err)
		}
	}
	c := connect(t, client.Config{Servers: shared.Addresses(), RetryFor: -1, Dial: refuseToDial})
	for _, file := range []client.File{{Path: dir + "/large"}, {Path: dir + "/folder"}, {Path: dir + "/large", Items: true}} {
		if err := c.Attach(limited(t), &api.JobSpec{}, file); !errors.Is(err, client.ErrTooLarge) || !strings.Contains(err.Error(), file.Path+": it is over the limit of 1 GiB") {
			t.Errorf("%+v: got %v", file, err)
		}
	}
}

func refuseToDial(context.Context, string, string) (net.Conn, error) {
	return nil, errors.New("no call was expected")
}
