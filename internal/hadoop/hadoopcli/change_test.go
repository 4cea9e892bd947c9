package hadoopcli

import "testing"

func TestAnUnreadableTrashIntervalDeletesNothing(t *testing.T) {
	for interval, want := range map[string]bool{"": false, "0": false, "1440": true, "0.5": true, "1e30": true} {
		if got, err := parseInterval(interval); got > 0 != want || err != nil {
			t.Errorf("%q gave %v, %v", interval, got, err)
		}
	}
	for _, interval := range []string{"1,440", "1d", "NaN", `"1440"`} {
		if _, err := parseInterval(interval); err == nil {
			t.Errorf("%q was taken", interval)
		}
	}
}
