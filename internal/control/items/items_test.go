package items

import (
	"slices"
	"testing"
	"time"
)

func TestAListThatFailsGoesBehindTheOthersAndKeepsItsAge(t *testing.T) {
	first := time.Unix(100, 0)
	asked := requests{}.renew(slices.Values([]uint64{1, 2}), first)
	asked[0].tries++
	asked = asked.renew(slices.Values([]uint64{1, 3}), first.Add(time.Minute))
	if len(asked) != 2 || asked[0].job != 3 || asked[1].job != 1 || !asked[1].since.Equal(first) {
		t.Errorf("got %+v and %+v", asked[0], asked[1])
	}
}
