package gpu

import (
	"fmt"
	"testing"
	"time"
)

func TestBusyNamesOnlyTheDevicesThatTheToolCanTellOf(t *testing.T) {
	install(t, cards, "0, GPU-aa-1, 37\n1, GPU-bb-2, [N/A]\nUnable to determine the device handle for GPU2\n3, GPU-cc-3, 100\n")
	for want, devices := range map[string]Devices{
		"map[0:370 3:1000]": numbered(4),
		"map[0:1000 2:370]": {"GPU-cc", "MIG-dd", "GPU-aa-1"},
	} {
		if got := fmt.Sprint(devices.Busy(t.Context())); got != want {
			t.Errorf("%v: got %s, want %s", devices, got, want)
		}
	}
	t.Setenv(orderVariable, "FASTEST_FIRST")
	if got := numbered(4).Busy(t.Context()); len(got) > 0 {
		t.Errorf("with numbers that are not the tool's: %v", got)
	}
}

func TestAMeanNeedsSamplesOfAllDevicesForHalfOfTheRun(t *testing.T) {
	var mean Mean
	own := []int32{0, 1}
	mean.Add(map[int32]int64{0: 1000, 1: 1000, 2: 1000}, own, time.Second)
	mean.Add(map[int32]int64{0: 400, 1: 0}, own, 3*time.Second)
	mean.Add(map[int32]int64{0: 1000}, own, time.Hour)
	if got := mean.MilliGPUs(8000); got == nil || *got != 800 {
		t.Errorf("got %v", got)
	}
	if got := mean.MilliGPUs(8001); got != nil {
		t.Errorf("with too few samples: %d", *got)
	}
}
