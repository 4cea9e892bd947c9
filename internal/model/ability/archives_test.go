package ability

import (
	"slices"
	"testing"

	"example.com/jobtracker/api"
)

func TestArchivesThatAnOlderNodeMayNotUnpack(t *testing.T) {
	for format, want := range map[string][2]bool{"": {false, false}, "tar.gz": {false, true}, "tar.xz": {true, true}} {
		spec := &api.JobSpec{Files: []*api.File{{Name: "lib", ArchiveFormat: format}}}
		if got := [2]bool{slices.Contains(Needed(spec), Archives), slices.Contains(MayNeed(spec), Archives)}; got != want {
			t.Errorf("%q is needed and wanted: %v, want %v", format, got, want)
		}
	}
}
