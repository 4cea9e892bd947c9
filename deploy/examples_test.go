package deploy

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"example.com/jobtracker/internal/test/clustertest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contents(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

func jobtracker(t *testing.T, env []string, args ...string) string {
	t.Helper()
	command := exec.Command(clustertest.Binary(t), args...)
	command.Env = env
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("jobtracker %q: %v\n%s", args, err, output)
	}
	return string(output)
}

// example is how a file starts a daemon.
type example struct {
	args []string
	env  map[string]string
}

func containerExamples(t *testing.T) (examples []example) {
	var compose struct {
		Services map[string]struct {
			Command     []string
			Environment map[string]string
		}
	}
	check(t, yaml.Unmarshal([]byte(contents(t, "containers/compose.yaml")), &compose))
	for _, service := range compose.Services {
		examples = append(examples, example{service.Command, service.Environment})
	}
	for documents := yaml.NewDecoder(strings.NewReader(contents(t, "containers/kubernetes.yaml"))); ; {
		var object struct {
			Spec struct {
				Template struct {
					Spec struct {
						Containers []struct {
							Args []string
							Env  []struct{ Name, Value string }
						}
					}
				}
			}
		}
		err := documents.Decode(&object)
		if errors.Is(err, io.EOF) {
			return examples
		}
		check(t, err)
		for _, container := range object.Spec.Template.Spec.Containers {
			env := map[string]string{}
			for _, variable := range container.Env {
				env[variable.Name] = strings.ReplaceAll(variable.Value, "$(POD)", "pod-0")
			}
			examples = append(examples, example{container.Args, env})
		}
	}
}

func TestTheProgramAcceptsEveryExample(t *testing.T) {
	dir := t.TempDir()
	credentials := filepath.Join(dir, "credentials")
	jobtracker(t, nil, "init", "--dir", credentials, "--hosts", "host1")
	examples := containerExamples(t)
	for _, role := range []string{"server", "nodemanager"} {
		config := filepath.Join(dir, role+".yaml")
		uncommented := regexp.MustCompile(`(?m)^#(\w)`).ReplaceAllString(contents(t, "linux/"+role+".yaml"), "$1")
		check(t, os.WriteFile(config, []byte(uncommented), 0o600))
		examples = append(examples, example{[]string{role, "--config", config, "--advertise", "host1", "--join", "host1:8021"}, nil})
	}
	if len(examples) != 9 {
		t.Errorf("found %d examples, want 5 from Compose, 2 from Kubernetes and 2 from the packages", len(examples))
	}
	for _, e := range examples {
		var env []string
		for name, value := range e.env {
			env = append(env, name+"="+value)
		}
		settings := jobtracker(t, env, append(e.args, "--check", "--credentials", filepath.Join(credentials, e.args[0]))...)
		// A misspelt variable would be passed over in silence.
		for name := range e.env {
			if strings.HasPrefix(name, "JOBTRACKER_") && name != "JOBTRACKER_CREDENTIALS" && !strings.Contains(settings, name) {
				t.Errorf("%s is no setting of jobtracker %s", name, e.args[0])
			}
		}
	}
}

func TestManPagesKeepTextAsText(t *testing.T) {
	dir := t.TempDir()
	jobtracker(t, nil, "manual", dir)
	page := contents(t, filepath.Join(dir, "jobtracker-server.1"))
	for _, want := range []string{`\-\-data\-dir DIR`, ` \e` + "\n", ".BR jobtracker (1)"} {
		if !strings.Contains(page, want) {
			t.Errorf("the page has no %q:\n%s", want, page)
		}
	}
	for _, related := range regexp.MustCompile(`(?m)^\.BR (\S+)`).FindAllStringSubmatch(contents(t, filepath.Join(dir, "jobtracker-job.1")), -1) {
		contents(t, filepath.Join(dir, related[1]+".1"))
	}
}
