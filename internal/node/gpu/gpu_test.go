package gpu

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	cards  = "GPU 0: Tesla T4 (UUID: GPU-a)\nGPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-b)\n"
	sliced = cards + "  MIG 3g.20gb     Device  0: (UUID: MIG-c)\n  MIG 1g.5gb      Device  1: (UUID: MIG-GPU-b/7/0)\n"
)

// install puts on PATH an nvidia-smi that gives these answers.
func install(t *testing.T, listing, modes string) {
	bin := t.TempDir()
	script := fmt.Sprintf("#!/bin/sh\ncase $1 in --list-gpus) printf '%s';; *) printf '%s';; esac\n", listing, modes)
	if err := os.WriteFile(filepath.Join(bin, "nvidia-smi"), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", bin)
	for _, name := range []string{visibleVariable, orderVariable} {
		t.Setenv(name, "")
		os.Unsetenv(name)
	}
}

func TestEachMIGSliceIsADevice(t *testing.T) {
	for name, c := range map[string]struct {
		listing, modes, visible string
		declared                *int64
		want                    string
	}{
		"whole cards":            {listing: cards, modes: "GPU-a, [N/A]\nGPU-b, Disabled\n", want: "0 1"},
		"slices":                 {listing: sliced, want: "GPU-a MIG-c MIG-GPU-b/7/0"},
		"MIG mode and no slices": {listing: cards, modes: "GPU-a, [N/A]\nGPU-b, Enabled\n", want: "GPU-a"},
		"fewer are declared":     {listing: sliced, declared: new(int64(2)), want: "GPU-a MIG-c"},
		"more cards":             {listing: cards, declared: new(int64(3)), want: "0 1 2"},
		"more slices":            {listing: sliced, declared: new(int64(4)), want: "--gpus is 4, but nvidia-smi lists only 3 whole GPUs and MIG slices; lower it, or leave it out"},
		"some are visible":       {listing: sliced, visible: "MIG-c,-1,GPU-a", want: "MIG-c"},
	} {
		t.Run(name, func(t *testing.T) {
			if install(t, c.listing, c.modes); c.visible != "" {
				t.Setenv(visibleVariable, c.visible)
			}
			devices, err := Find(t.Context(), c.declared)
			got := strings.Join(devices, " ")
			if err != nil {
				got = err.Error()
			}
			if got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
