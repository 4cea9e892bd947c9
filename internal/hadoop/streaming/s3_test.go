package streaming_test

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"example.com/jobtracker/internal/cli/localrun"
	"example.com/jobtracker/internal/hadoop/mapreduce"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/storagetest"
)

func TestAnObjectThatIsReplacedAfterPlanningFailsByName(t *testing.T) {
	server := httptest.NewServer(gofakes3.New(s3mem.New()).Server())
	defer server.Close()
	backend, err := storagetest.S3Backend(t, server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("AWS_REGION", "us-east-1")
	for name, value := range backend.Env {
		t.Setenv(name, value)
	}
	var store storage.Client
	defer store.Close()
	put := func(name, text string) {
		if err := store.WriteFrom(t.Context(), backend.Root.Join("in", name), strings.NewReader(text)); err != nil {
			t.Error(err)
		}
	}
	put("a", "the first map\n")
	put("b", "1\n")
	command := parse(t, folder(t, files{"in": ""}), "-input s3://jobs/in ; -D mapreduce.job.maps=1 ; -D mapreduce.map.cpu.vcores=60000 ; -mapper sh -c 'cat >&2'")
	_, err = localrun.Streaming(t.Context(), command.Job, func(event mapreduce.Event) {
		if string(event.Stderr) == "the first map\n" {
			put("b", "2\n")
		}
	})
	if err == nil || !strings.Contains(err.Error(), "s3://jobs/in/b") || !strings.Contains(err.Error(), "changed") {
		t.Errorf("got %v", err)
	}
}
