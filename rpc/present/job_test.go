package present_test

import (
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/test/fsmtest"
)

func TestANodesJobsAreListedWithTheBusiestFirst(t *testing.T) {
	w := fsmtest.New(t)
	w.AddNodes(fsmtest.CPUs(4), "n1")
	single, array := w.Submit(&api.JobSpec{}), w.Submit(&api.JobSpec{Array: fsmtest.Tasks(3)})
	w.Schedule()
	jobs := presenter(w, nil).JobsOn(w.View().NodeNamed("n1").Info.Id)
	if len(jobs) != 2 || jobs[0].JobId != w.ID(array) || jobs[0].Attempts != 3 || jobs[1].JobId != w.ID(single) {
		t.Errorf("got %v", jobs)
	}
}

func TestAMasterHearsOfALostNodeThatHasBeenForgotten(t *testing.T) {
	w := fsmtest.New(t)
	w.AddNodes(fsmtest.CPUs(1), "n1")
	seq := w.Submit(fsmtest.Application(&api.JobSpec{}))
	got := presenter(w, nil).Notices(w.View().Job(seq), 7, []*statepb.Master_Notice{{Kind: &statepb.Master_Notice_LostNode{LostNode: "gone"}}})
	if got.Cursor != 8 || len(got.LostNodes) != 1 || got.LostNodes[0].Name != "gone" || got.LostNodes[0].State != "lost" {
		t.Errorf("got %v", got)
	}
}
