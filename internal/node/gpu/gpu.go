// Package gpu finds a node's NVIDIA devices, and tells a task which are its own.
package gpu

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/jobtracker/internal/base/lazy"
)

const (
	visibleVariable = "CUDA_VISIBLE_DEVICES"
	orderVariable   = "CUDA_DEVICE_ORDER"
	// busOrder is how nvidia-smi counts cards. CUDA by itself counts the fastest first.
	busOrder = "PCI_BUS_ID"

	queryLimit = 20 * time.Second
)

// Devices holds, for each of a node's GPUs, what CUDA_VISIBLE_DEVICES calls it. A MIG slice is a GPU of its own.
type Devices []string

// Find gives the devices to offer: as many as are declared, if that is not nil.
// A node manager that may itself see only some offers only those.
func Find(ctx context.Context, declared *int64) (Devices, error) {
	if declared != nil && *declared == 0 {
		return nil, nil
	}
	visible, restricted := os.LookupEnv(visibleVariable)
	allowed, found := parseVisible(visible), detect(ctx)
	switch {
	case declared == nil && restricted && len(found) > 0:
		return allowed, nil
	case declared == nil:
		return found, nil
	case len(allowed) > 0 && *declared > int64(len(allowed)):
		return nil, fmt.Errorf("--gpus is %d, but %s=%s allows only %d; change one of them", *declared, visibleVariable, visible, len(allowed))
	case len(allowed) > 0:
		return allowed[:*declared], nil
	case *declared <= int64(len(found)):
		return found[:*declared], nil
	case !slices.Equal(found, numbered(len(found))):
		return nil, fmt.Errorf("--gpus is %d, but nvidia-smi lists only %d whole GPUs and MIG slices; lower it, or leave it out", *declared, len(found))
	}
	return numbered(int(*declared)), nil
}

// Variables gives the environment of a task that has these devices, counted from 0.
func (d Devices) Variables(own []int32) (map[string]string, error) {
	names := make([]string, len(own))
	for i, index := range own {
		if index < 0 || int(index) >= len(d) {
			return nil, fmt.Errorf("it was given GPU %d, and the node has %d", index, len(d))
		}
		names[i] = d[index]
	}
	variables := map[string]string{visibleVariable: strings.Join(names, ",")}
	// All of a node's tasks must count alike, or two could get one card.
	if len(own) > 0 {
		variables[orderVariable] = cmp.Or(os.Getenv(orderVariable), busOrder)
	}
	return variables, nil
}

// parseVisible stops, as CUDA does, at the first entry that names no device, such as -1.
func parseVisible(list string) (names Devices) {
	for name := range strings.SplitSeq(list, ",") {
		name = strings.TrimSpace(name)
		if _, err := strconv.ParseUint(name, 10, 16); err != nil && !strings.HasPrefix(name, "GPU-") && !strings.HasPrefix(name, "MIG-") {
			break
		}
		names = append(names, name)
	}
	return names
}

func numbered(count int) Devices {
	names := make(Devices, count)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	return names
}

// listedDevice matches a line of a card, or an indented one of a slice of the card above.
var listedDevice = lazy.Regexp(`(?m)^(GPU|[ \t]+MIG) .*\(UUID: ([^)]+)\)`)

func detect(ctx context.Context) Devices {
	listing, err := ask(ctx, "--list-gpus")
	if err != nil {
		files, _ := filepath.Glob("/dev/nvidia[0-9]*") // the pattern is valid
		return numbered(len(files))
	}
	// A card in MIG mode runs nothing by itself, even with no slices. Older drivers know no such mode.
	modes, _ := ask(ctx, "--query-gpu=uuid,mig.mode.current", "--format=csv,noheader")
	var uuids Devices
	listed, partitioned := listedDevice().FindAllStringSubmatch(listing, -1), false
	for i, device := range listed {
		hasSlices := device[1] == "GPU" && i+1 < len(listed) && listed[i+1][1] != "GPU"
		if hasSlices || strings.Contains(modes, device[2]+", Enabled") {
			partitioned = true
		} else {
			uuids = append(uuids, device[2])
		}
	}
	// Many programs take the variable for numbers, but a slice has none, and shifts those of the other cards.
	if partitioned {
		return uuids
	}
	return numbered(strings.Count("\n"+listing, "\nGPU "))
}

func ask(ctx context.Context, arguments ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	command := exec.CommandContext(ctx, "nvidia-smi", arguments...)
	command.WaitDelay = time.Second
	output, err := command.Output()
	return string(output), err
}
