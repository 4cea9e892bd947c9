package deploy

import (
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// Kubernetes sends nothing to a pod that is not ready unless its Service says so, and no server is ready without a quorum.
func TestEveryServiceReachesServersWithoutAQuorum(t *testing.T) {
	services := 0
	for document := range strings.SplitSeq(contents(t, "containers/kubernetes.yaml"), "\n---\n") {
		var object struct {
			Kind     string
			Metadata struct{ Name string }
			Spec     struct {
				PublishNotReadyAddresses bool `yaml:"publishNotReadyAddresses"`
			}
		}
		if check(t, yaml.Unmarshal([]byte(document), &object)); object.Kind != "Service" {
			continue
		}
		if services++; !object.Spec.PublishNotReadyAddresses {
			t.Errorf("the Service %s leaves out pods that are not ready", object.Metadata.Name)
		}
	}
	if services != 3 {
		t.Errorf("found %d Services", services)
	}
}
