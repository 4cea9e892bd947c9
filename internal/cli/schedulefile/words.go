package schedulefile

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/cli/conffile"
)

// The policies as flags and files spell them.
var (
	MissedWords  = []string{"all", "last", "skip"}
	OverlapWords = []string{"allow", "wait", "skip", "replace"}
)

// ParseMissed also takes "none", which is how the API and --json spell skip.
func ParseMissed(text string) (api.ScheduleSpec_Missed, error) {
	switch conffile.Fold(text) {
	case "all":
		return api.ScheduleSpec_ALL, nil
	case "last":
		return api.ScheduleSpec_LAST, nil
	case "skip", "none":
		return api.ScheduleSpec_NONE, nil
	}
	return 0, fmt.Errorf("%.60q is no rule for missed slots; choose from %s", text, strings.Join(MissedWords, ", "))
}

// ParseOverlap reads one of OverlapWords in any letter case.
func ParseOverlap(text string) (api.ScheduleSpec_Overlap, error) {
	for _, word := range OverlapWords {
		if word == conffile.Fold(text) {
			return api.ScheduleSpec_Overlap(api.ScheduleSpec_Overlap_value[strings.ToUpper(word)]), nil
		}
	}
	return 0, fmt.Errorf("%.60q is no rule for runs that overlap; choose from %s", text, strings.Join(OverlapWords, ", "))
}

// ParseEvery reads an interval. The calendar checks its range.
func ParseEvery(text string) (*durationpb.Duration, error) {
	every, err := units.ParseDuration(text)
	if err != nil {
		return nil, err
	}
	return durationpb.New(every), nil
}
