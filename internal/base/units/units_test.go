package units

import (
	"testing"
	"time"
)

func TestParseBytes(t *testing.T) {
	for text, want := range map[string]int64{"0": 0, "512M": 512 << 20, "2GiB": 2 << 30, "1.5g": 3 << 29, " 64 kb ": 64 << 10, "8Gi": 8 << 30, "100B": 100} {
		if got, err := ParseBytes(text); got != want || err != nil {
			t.Errorf("ParseBytes(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "512", "-1G", "1,5G", "1GG", "1ib", "99999P", "1G 2M"} {
		if got, err := ParseBytes(text); err == nil {
			t.Errorf("ParseBytes(%q) = %d; want an error", text, got)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{"0": 0, "90m": 90 * time.Minute, "1D": day, "1h 30min": 90 * time.Minute, "1.5h": 90 * time.Minute, "2 days": 2 * day, "250ms": 250 * time.Millisecond} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("ParseDuration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "30", "-1s", "1h30", "1y", "99999999w"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("ParseDuration(%q) = %v; want an error", text, got)
		}
	}
}

func TestWriting(t *testing.T) {
	for got, want := range map[string]string{
		Bytes(0): "0 B", Bytes(3 << 29): "1.5 GiB", Bytes(512 << 20): "512 MiB",
		Duration(90 * time.Minute): "1h30m", Duration(day): "1d", Duration(4230 * time.Millisecond): "4.2s", Duration(35 * time.Millisecond): "35ms",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
