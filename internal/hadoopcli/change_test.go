package hadoopcli

import "testing"

func TestAnUnreadableTrashIntervalDeletesNothing(t *testing.T) {
	for interval, want := range map[string]bool{"": false, "0": false, "1440": true, "0.5": true} {
		if on, err := trashIsOn(interval); on != want || err != nil {
			t.Errorf("%q gave %t, %v", interval, on, err)
		}
	}
	for _, interval := range []string{"1,440", "1d", `"1440"`} {
		if _, err := trashIsOn(interval); err == nil {
			t.Errorf("%q was taken", interval)
		}
	}
}
