package executor

import "time"

// meanMemory averages samples of an attempt's memory. Each stands for the time since the one before it.
type meanMemory struct {
	began, last time.Time
	byteSeconds float64
}

func newMeanMemory(began time.Time) meanMemory { return meanMemory{began: began, last: began} }

// add ignores a sample of nothing, which is of processes that have just ended.
func (m *meanMemory) add(bytes int64, now time.Time) {
	if bytes > 0 {
		m.byteSeconds += float64(bytes) * now.Sub(m.last).Seconds()
		m.last = now
	}
}

// bytes returns the mean. For an attempt that ended before its first sample, the peak is all that is known.
func (m *meanMemory) bytes(peak int64) int64 {
	if m.byteSeconds == 0 {
		return peak
	}
	return min(int64(m.byteSeconds/m.last.Sub(m.began).Seconds()), peak)
}
