package container

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/storage"
)

// Spark sends bare paths if its staging folder is given as one.
func TestABarePathIsOnTheDefaultFileSystem(t *testing.T) {
	root := t.TempDir()
	file := filepath.Join(root, "staged")
	err := os.WriteFile(file, []byte("content"), 0o666)
	info, statErr := os.Stat(file)
	if err = errors.Join(err, statErr); err != nil {
		t.Fatal(err)
	}
	for defaultFS, path := range map[string]string{root: "/staged", "": file} {
		stores := &storage.Client{HadoopEnv: func(name string) string { return map[string]string{storage.DefaultFSVariable: defaultFS}[name] }}
		local, err := obtain(t.Context(), Params{ApplicationDir: t.TempDir()}, stores, &yarnpb.LocalResource{
			Resource: &yarnpb.URL{File: &path}, Timestamp: new(info.ModTime().UnixMilli()),
			Type: yarnpb.LocalResourceType_FILE.Enum(), Visibility: yarnpb.LocalResourceVisibility_APPLICATION.Enum(),
		})
		if got, _ := os.ReadFile(local); err != nil || string(got) != "content" {
			t.Errorf("%s on %q gave %q, %v", path, defaultFS, got, err)
		}
	}
}
