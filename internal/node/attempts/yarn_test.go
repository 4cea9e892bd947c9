package attempts

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/statepb"
)

func TestAContainerThatItsMasterNeverStartsExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const id, stoppedID = "attempt_1_0001_c_000000_0", "attempt_1_0001_c_000001_0"
		table := &Table{Config: Config{Node: &statepb.NodeInfo{}, Store: &Store{unsaved: map[string]*record{}}}, attempts: map[string]*attempt{id: {id: id}, stoppedID: {id: stoppedID}}, stream: &Stream{answered: true}}
		table.mu.Lock()
		table.awaitMaster(table.attempts[id])
		table.awaitMaster(table.attempts[stoppedID])
		table.mu.Unlock()
		table.StopContainer(stoppedID, 0)
		after := func(wait time.Duration, want api.Attempt_Outcome) {
			time.Sleep(wait)
			synctest.Wait()
			if outcome, _ := table.ContainerOutcome(id); outcome != want {
				t.Fatalf("the container is %s, not %s", outcome, want)
			}
		}
		after(10*time.Minute-time.Second, api.Attempt_RUNNING)
		after(time.Second, api.Attempt_KILLED)

		if reports := table.stream.reports; len(reports) != 2 || reports[1].AttemptId != id || !strings.Contains(reports[1].Diagnostics, "did not start it within 10m") {
			t.Errorf("the leader is told %v", reports)
		}
		if err := table.StartContainer(id, nil); err == nil {
			t.Error("it was started after it had expired")
		}
	})
}
