package compat

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// eachRelease unpacks what each release has stored into a folder of its own.
func eachRelease(t *testing.T, check func(*site)) {
	t.Parallel()
	saved := must(filepath.Glob("testdata/saved-*.tar.gz"))
	if len(saved) == 0 {
		t.Fatal("nothing is saved")
	}
	for _, archive := range saved {
		t.Run(filepath.Base(archive), func(t *testing.T) {
			s := &site{T: t, dir: t.TempDir()}
			if output, err := exec.Command("tar", "-xzf", archive, "-C", s.dir).CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, output)
			}
			// They run out after two years. The authority that renews them lasts ten.
			s.run("credentials", "renew", "--dir", "cluster/credentials")
			s.run("credentials", "admin-token", "--dir", "cluster/credentials")
			check(s)
		})
	}
}

// lacks names the first part of an old answer that a new one does not have. The new one may say more.
func lacks(old, now any, path string) string {
	switch old := old.(type) {
	case map[string]any:
		fields, _ := now.(map[string]any)
		for name, value := range old {
			// These are made afresh for each answer.
			if name != "tracking_url" && name != "scheduling_info" {
				if lack := lacks(value, fields[name], path+"."+name); lack != "" {
					return lack
				}
			}
		}
	case []any:
		items, _ := now.([]any)
		if len(items) != len(old) {
			return fmt.Sprintf("%s had %d items, and has %d", path, len(old), len(items))
		}
		for i := range old {
			if lack := lacks(old[i], items[i], fmt.Sprintf("%s[%d]", path, i)); lack != "" {
				return lack
			}
		}
	default:
		if old != now {
			return fmt.Sprintf("%s was %v, and is %v", path, old, now)
		}
	}
	return ""
}

func (s *site) checkAnswers(asked func(question string) bool) {
	var answers map[string]any
	if err := json.Unmarshal(must(os.ReadFile(s.path("answers.json"))), &answers); err != nil {
		s.Fatal(err)
	}
	for question, old := range answers {
		if !asked(question) {
			continue
		}
		// The release showed a job's environment unasked.
		answer := s.json(strings.Replace(question, "job show", "job show --secrets", 1))
		if lack := lacks(old, withoutAdmin(question, answer), question); lack != "" {
			s.Error(lack)
		}
	}
	if queues := s.run("queue", "list", "--yaml"); queues != string(must(os.ReadFile(s.path("queues.answer")))) {
		s.Errorf("the queues are now\n%s", queues)
	}
}

// withoutAdmin leaves out of a list of tokens the one that the test has just replaced.
func withoutAdmin(question string, answer []any) []any {
	if strings.HasPrefix(question, "token list") {
		var others []any
		for _, token := range answer[0].([]any) {
			if token.(map[string]any)["user"] != "admin" {
				others = append(others, token)
			}
		}
		return []any{others}
	}
	return answer
}

// finishJobs needs the staged file, the sealed variable, the key and the dependency that were saved.
func (s *site) finishJobs(held ...string) {
	id := s.submitHeld()
	if !strings.HasSuffix(id, "000"+heldJob) {
		s.Errorf("the key of job %s has made %s", heldJob, id)
	}
	s.run(append([]string{"job", "release"}, held...)...)
	s.run("job", "wait", "--timeout", "2m", heldJob, dependentJob, interruptedJob)
	if log := s.run("job", "logs", heldJob); log != "sealed from "+id {
		s.Errorf("the held job printed %q", log)
	}
}

func TestSavedFoldersOpenWhole(t *testing.T) {
	eachRelease(t, func(s *site) {
		s.start()
		s.checkAnswers(func(string) bool { return true })
		s.finishJobs(heldJob)
	})
}

func TestSavedBackupsOpenWhole(t *testing.T) {
	eachRelease(t, func(s *site) {
		for _, member := range []string{"s1", "n1"} {
			if err := os.RemoveAll(s.path("cluster", member)); err != nil {
				s.Fatal(err)
			}
		}
		s.run("cluster", "verify", "backup.tar")
		s.run("cluster", "restore", "--data-dir", "cluster/s1", "--name", "s1", "backup.tar")
		s.start()
		// A restore drops events and holds unfinished jobs, and a backup has no node's logs.
		s.checkAnswers(func(question string) bool {
			return strings.Contains(question, "--tasks") || strings.HasPrefix(question, "token")
		})
		s.finishJobs(heldJob, dependentJob, interruptedJob)
	})
}

func TestSavedFilesStillRead(t *testing.T) {
	eachRelease(t, func(s *site) {
		s.write("webhook.secret", "0123456789abcdef")
		s.run("server", "--config", "files/server.yaml", "--check")
		s.run("nodemanager", "--config", "files/nodemanager.yaml", "--check")
		s.run("chaos", "judge", "chaos/history.json.gz")
		s.start()
		if changes := s.json("queue apply --dry-run -f files/queues.yaml")[0].(map[string]any)["changes"]; len(changes.([]any)) > 0 {
			s.Errorf("the same queue file now means something else: %v", changes)
		}
		s.run("job", "list", "--config", "files/client.yaml")
		s.run("run", "-f", "files/job.yaml")
		again := s.json("job show --secrets last")[0].(map[string]any)["spec"]
		if lack := lacks(s.json("job show --secrets 3")[0].(map[string]any)["spec"], again, "spec"); lack != "" {
			s.Errorf("the same job file now means something else: %s", lack)
		}
	})
}

func TestAChangedAnswerIsNoticed(t *testing.T) {
	old := map[string]any{"tasks": []any{map[string]any{"state": "FAILED"}}}
	for want, now := range map[string]any{
		"": map[string]any{"tasks": []any{map[string]any{"state": "FAILED", "new": 1}}},
		"job.tasks[0].state was FAILED, and is <nil>": map[string]any{"tasks": []any{map[string]any{}}},
		"job.tasks had 1 items, and has 0":            map[string]any{},
	} {
		if got := lacks(old, now, "job"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
