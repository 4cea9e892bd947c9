package mapreduce

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
)

func TestMain(m *testing.M) {
	defaultTimeouts = timeouts{stall: 200 * time.Millisecond, unreachable: 20 * time.Millisecond, unreadable: 10 * time.Millisecond, retry: time.Millisecond, longestWait: 5 * time.Millisecond}
	goleak.VerifyTestMain(m)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// cluster plays the server and the node managers for one job, whose attempts a test runs by hand.
type cluster struct {
	t        *testing.T
	dir      string
	settings map[string]string
	// tamper, if set, stands between a node and a reducer. unreadable receives reports.
	tamper     func(ctx context.Context, node string, stream []byte) ([]byte, error)
	unreadable func(Winner)

	mu       sync.Mutex
	changed  chan struct{}
	version  uint64
	tasks    map[string]int
	winners  map[string]map[int]Winner
	attempts int
	status   string
}

// newCluster sets up a word count of three maps, whose output is wantCounts.
func newCluster(t *testing.T, extra map[string]string) *cluster {
	c := &cluster{
		t: t, dir: t.TempDir(), changed: make(chan struct{}), version: 1, unreadable: func(Winner) {},
		tasks: map[string]int{StageSetup: 1, StageReduce: 1}, winners: map[string]map[int]Winner{},
	}
	for name, text := range map[string]string{"in0": "a\nb\nc\n", "in1": "a\nb\n", "in2": "a\n"} {
		check(t, os.WriteFile(filepath.Join(c.dir, name), []byte(text), 0o644))
	}
	c.settings = map[string]string{
		conf.InputDir: c.dir + "/in?", conf.OutputDir: c.dir + "/out", conf.Maps: "1",
		conf.MapCommand: "cat", conf.ReduceCommand: url.QueryEscape(`sh -c "uniq -c | tr -d ' '"`),
	}
	maps.Copy(c.settings, extra)
	c.win(StageSetup, 0, "n1")
	return c
}

const wantCounts = "3a\t\n2b\t\n1c\t\n"

func (c *cluster) run(stage string, index int, node string, commit bool) (Winner, error) {
	c.mu.Lock()
	c.attempts++
	id := fmt.Sprintf("attempt_1_0001_%c_%06d_%d", stage[0], index, c.attempts)
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	defer cancel()
	result, err := RunTask(ctx, Task{
		JobID: "job_1_0001", AttemptID: id, Stage: stage, Index: index, Settings: c.settings, Commit: commit,
		WorkDir: c.t.TempDir(), ScratchDir: c.t.TempDir(), KeptDir: filepath.Join(c.dir, node, id),
	}, c)
	if stage == StageSetup && err == nil {
		c.update(func() { c.tasks[StageMap] = result.Maps })
	}
	return Winner{index, id, node, result.Data}, err
}

func (c *cluster) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.version++
	close(c.changed)
	c.changed = make(chan struct{})
}

func (c *cluster) win(stage string, index int, node string) Winner {
	winner, err := c.run(stage, index, node, true)
	if err != nil {
		c.t.Errorf("%s: %v", winner.AttemptID, err)
	}
	c.update(func() {
		if c.winners[stage] == nil {
			c.winners[stage] = map[int]Winner{}
		}
		c.winners[stage][index] = winner
	})
	return winner
}

func (c *cluster) winMaps(nodes ...string) {
	for index, node := range nodes {
		c.win(StageMap, index, node)
	}
}

func (c *cluster) Winners(ctx context.Context, stage string, cursor uint64) (Winners, error) {
	for {
		c.mu.Lock()
		answer := Winners{slices.Collect(maps.Values(c.winners[stage])), c.version, c.tasks[stage], len(c.winners[stage]) == c.tasks[stage]}
		changed := c.changed
		c.mu.Unlock()
		if answer.Complete || cursor != answer.Cursor {
			return answer, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return Winners{}, ctx.Err()
		}
	}
}

func (c *cluster) OpenPartition(ctx context.Context, node string, attempts []string, partition int) (io.ReadCloser, error) {
	var dirs []string
	for _, attempt := range attempts {
		dirs = append(dirs, filepath.Join(c.dir, node, attempt))
	}
	var served bytes.Buffer
	err := ServePartition(&served, dirs, partition)
	stream := served.Bytes()
	if c.tamper != nil && err == nil {
		stream, err = c.tamper(ctx, node, stream)
	}
	return io.NopCloser(bytes.NewReader(stream)), err
}

func (c *cluster) ReportUnreadable(_ context.Context, winner Winner, _ error) error {
	c.unreadable(winner)
	return nil
}

func (c *cluster) ReportProgress(progress Progress) { c.update(func() { c.status = progress.Status }) }

func (c *cluster) output() map[string]string {
	files, out := map[string]string{}, filepath.Join(c.dir, "out")
	check(c.t, filepath.WalkDir(out, func(path string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); path != out {
			files[strings.TrimPrefix(path, out+"/")] = string(data)
		}
		return err
	}))
	return files
}

func (c *cluster) reduceAndExpect(want string) {
	c.t.Helper()
	c.win(StageReduce, 0, "n1")
	c.win(StageCleanup, 0, "n1")
	if got := c.output(); !maps.Equal(got, map[string]string{"_SUCCESS": "", "part-00000": want}) {
		c.t.Errorf("the output is %q", got)
	}
}

func TestReducerMayStartBeforeTheMaps(t *testing.T) {
	c := newCluster(t, nil)
	c.win(StageMap, 2, "n1")
	var once sync.Once
	c.tamper = func(_ context.Context, _ string, stream []byte) ([]byte, error) {
		once.Do(func() { c.winMaps("n2", "n1") })
		return stream, nil
	}
	c.reduceAndExpect(wantCounts)
}

func TestPassingFaultsOfTheNetworkAreRetried(t *testing.T) {
	c := newCluster(t, nil)
	c.winMaps("n1", "n1", "n1")
	var faults sync.Mutex
	count := 0
	c.tamper = func(_ context.Context, _ string, stream []byte) ([]byte, error) {
		faults.Lock()
		defer faults.Unlock()
		switch count++; count {
		case 1:
			return nil, errors.New("connection refused")
		case 2:
			return stream[:30], nil
		case 3, 4:
			stream[len(stream)-1] ^= 1
		}
		return stream, nil
	}
	c.reduceAndExpect(wantCounts)
}

func TestUnreadableMapOutputIsReportedAndReplaced(t *testing.T) {
	for name, spoil := range map[string]func(c *cluster, kept string){
		"deleted": func(c *cluster, kept string) { check(c.t, os.Remove(kept)) },
		"damaged": func(c *cluster, kept string) {
			data, err := os.ReadFile(kept)
			check(c.t, err)
			check(c.t, os.WriteFile(kept, bytes.Replace(data, []byte("\x01b"), []byte("\x01z"), 1), 0o644))
		},
		"node hangs": func(c *cluster, _ string) {
			c.tamper = func(ctx context.Context, node string, stream []byte) ([]byte, error) {
				if node == "n2" {
					<-ctx.Done()
				}
				return stream, ctx.Err()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, nil)
			c.winMaps("n1", "n2", "n1")
			lost := c.winners[StageMap][1]
			spoil(c, keptPath(filepath.Join(c.dir, "n2", lost.AttemptID)))
			c.unreadable = func(winner Winner) {
				if winner.AttemptID == lost.AttemptID {
					c.win(StageMap, 1, "n1")
				}
			}
			c.reduceAndExpect(wantCounts)
		})
	}
}

func TestReducerGivesUpOnARevokedMapThatFailsForGood(t *testing.T) {
	c := newCluster(t, nil)
	c.winMaps("n1", "n2", "n1")
	check(t, os.RemoveAll(filepath.Join(c.dir, "n2")))
	c.unreadable = func(Winner) {
		c.update(func() {
			delete(c.winners[StageMap], 1)
			c.tasks[StageMap] = 2
		})
	}
	c.reduceAndExpect("2a\t\n1b\t\n1c\t\n")
}

func TestOnlyWinnersArePublishedAndLateAttemptsChangeNothing(t *testing.T) {
	c := newCluster(t, map[string]string{
		conf.MapCommand:    url.QueryEscape(`sh -c "cat; echo >${mapreduce_task_output_dir#file:}/$mapred_task_id"`),
		conf.ReduceCommand: url.QueryEscape(`sh -c "cat >/dev/null; echo $mapred_task_id"`),
	})
	c.winMaps("n1", "n1", "n1")
	c.winMaps("n2", "n2", "n2")
	reducer := c.win(StageReduce, 0, "n1")
	_, err := c.run(StageReduce, 0, "n2", true)
	check(t, err)
	c.win(StageCleanup, 0, "n1")
	want := map[string]string{"_SUCCESS": "", "part-00000": reducer.AttemptID + "\t\n"}
	for _, winner := range c.winners[StageMap] {
		want[winner.AttemptID] = "\n"
	}
	for _, stage := range []string{StageSetup, StageMap, StageReduce, StageCleanup} {
		for _, commit := range []bool{true, false} {
			_, _ = c.run(stage, 0, "n3", commit) // failing is as good as doing nothing
			if got := c.output(); !maps.Equal(got, want) {
				t.Fatalf("after a late %s the output is %q, want %q", stage, got, want)
			}
		}
	}
}

func TestFailureCarriesTheStatusAndNothingOfStderr(t *testing.T) {
	c := newCluster(t, map[string]string{conf.MapCommand: url.QueryEscape(`sh -c "seq 100000 >&2; exit 7"`)})
	_, err := c.run(StageMap, 0, "n1", true)
	var exit *ExitError
	if !errors.As(err, &exit) || exit.Status != 7 || strings.Contains(err.Error(), "99999") || Summarize(err) != "the mapper failed with exit status 7" {
		t.Errorf("got %v", err)
	}
}

func TestStatusLinesReachTheHost(t *testing.T) {
	gate := filepath.Join(t.TempDir(), "gate")
	c := newCluster(t, map[string]string{conf.MapCommand: url.QueryEscape(`sh -c "echo reporter:status: half way >&2; until [ -e ` + gate + ` ]; do sleep 0.02; done; cat"`)})
	done := make(chan struct{})
	go func() {
		defer close(done)
		c.win(StageMap, 0, "n1")
	}()
	for {
		c.mu.Lock()
		changed, status := c.changed, c.status
		c.mu.Unlock()
		if status == "half way" {
			break
		}
		select {
		case <-changed:
		case <-done:
			t.Fatalf("the status stayed %q", status)
		}
	}
	check(t, os.WriteFile(gate, nil, 0o644))
	<-done
}
