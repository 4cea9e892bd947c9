package client_test

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
)

func TestResultsAreListedAndRead(t *testing.T) {
	c, ctx := connect(t, client.ConfigFromEnv()), limited(t)
	request := command("results", "sh", "-c", `echo $JOBTRACKER_TASK_INDEX >'a[1'; mkdir d; echo declared >d/b`)
	request.Spec.Outputs, request.Spec.Array = []string{"d"}, &api.Array{Ranges: []*api.Array_Range{{First: 10, Last: 30, Step: 10}}}
	id := must(c.Submit(ctx, request))(t).Job.Id
	must(c.Wait(ctx, id, nil))(t)

	if text := must(io.ReadAll(must(c.OpenResult(ctx, id, 20, "a[1"))(t)))(t); string(text) != "20\n" {
		t.Errorf("read %q", text)
	}
	if _, err := c.OpenResult(ctx, id, 20, "d/*"); !errors.Is(err, client.ErrNotFound) || !strings.Contains(err.Error(), `no result "d/*"`) {
		t.Errorf("a path that is not there gives %v", err)
	}
	var indexes []int64
	for task, err := range c.Results(ctx, &api.ListResultsRequest{JobId: id, PageSize: 1, Patterns: []string{"d/b"}, Tasks: []*api.Array_Range{{First: 11, Last: 99}}}) {
		files := must(task, err)(t).Files
		indexes = append(indexes, task.Index)
		if last := files[len(files)-1]; last.Path != "d/b" || !last.Declared || task.PendingFiles != 0 {
			t.Errorf("a task has %v", task)
		}
	}
	if !slices.Equal(indexes, []int64{20, 30}) {
		t.Errorf("it lists the tasks %v", indexes)
	}
}
