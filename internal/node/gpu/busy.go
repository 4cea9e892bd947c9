package gpu

import (
	"cmp"
	"context"
	"os"
	"strconv"
	"strings"
	"time"

	"example.com/jobtracker/internal/base/units"
)

// Busy returns, by their places in d, the thousandths of the last moment for which devices ran a program.
// It leaves out those of which nvidia-smi cannot tell, such as MIG slices.
func (d Devices) Busy(ctx context.Context) map[int32]int64 {
	// With one card in trouble, it fails and still lists the others.
	listing, _ := ask(ctx, "--query-gpu=index,uuid,utilization.gpu", "--format=csv,noheader,nounits")
	numbersAgree := cmp.Or(os.Getenv(orderVariable), busOrder) == busOrder
	busy := map[int32]int64{}
	for line := range strings.Lines(listing) {
		fields := units.List(line)
		if len(fields) != 3 {
			continue
		}
		number, uuid := fields[0], fields[1]
		percent, err := strconv.ParseUint(fields[2], 10, 8)
		if err != nil { // such as [N/A]
			continue
		}
		for i, name := range d {
			// CUDA takes the start of a UUID for the whole.
			if numbersAgree && name == number || strings.HasPrefix(name, "GPU-") && strings.HasPrefix(uuid, name) {
				busy[int32(i)] = 10 * int64(min(percent, 100))
			}
		}
	}
	return busy
}

// Mean averages how busy one attempt's devices are. Its zero value has no samples.
type Mean struct{ weightedSum, sampledMillis int64 }

// Add takes a sample that stands for some time, if it tells of all of the attempt's devices.
func (m *Mean) Add(busy map[int32]int64, own []int32, span time.Duration) {
	var sum int64
	for _, index := range own {
		thousandths, known := busy[index]
		if !known {
			return
		}
		sum += thousandths
	}
	m.weightedSum += sum * span.Milliseconds()
	m.sampledMillis += span.Milliseconds()
}

// MilliGPUs returns the mean, or nil unless the samples cover half of the attempt's run.
func (m *Mean) MilliGPUs(runMillis int64) *int64 {
	if m.sampledMillis == 0 || 2*m.sampledMillis < runMillis {
		return nil
	}
	return new(m.weightedSum / m.sampledMillis)
}
