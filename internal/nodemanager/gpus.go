package nodemanager

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// gpuNames gives, for each of the node's GPUs, what CUDA_VISIBLE_DEVICES calls it.
// A node manager that may itself see only some GPUs offers only those.
func gpuNames(ctx context.Context, declared *int64) ([]string, error) {
	visible, restricted := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	var names []string
	for name := range strings.SplitSeq(visible, ",") {
		// CUDA stops at the first entry that names no device, such as -1.
		name = strings.TrimSpace(name)
		if _, err := strconv.ParseUint(name, 10, 16); err != nil && !strings.HasPrefix(name, "GPU-") && !strings.HasPrefix(name, "MIG-") {
			break
		}
		names = append(names, name)
	}
	switch {
	case declared != nil && len(names) > 0 && *declared > int64(len(names)):
		return nil, fmt.Errorf("--gpus is %d, but CUDA_VISIBLE_DEVICES=%s allows only %d; change one of them", *declared, visible, len(names))
	case declared != nil && len(names) > 0:
		return names[:*declared], nil
	case declared != nil:
		return numbered(int(*declared)), nil
	case restricted && (len(names) == 0 || countGPUs(ctx) > 0):
		return names, nil
	}
	return numbered(countGPUs(ctx)), nil
}

func numbered(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	return names
}

func countGPUs(ctx context.Context) int {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	list := exec.CommandContext(ctx, "nvidia-smi", "--list-gpus")
	list.WaitDelay = time.Second
	if out, err := list.Output(); err == nil {
		return strings.Count("\n"+string(out), "\nGPU ")
	}
	devices, _ := filepath.Glob("/dev/nvidia[0-9]*") // the pattern is valid
	return len(devices)
}
