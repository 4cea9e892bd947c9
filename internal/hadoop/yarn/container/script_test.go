package container

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

// Any context gives an error or a script, also one whose variables mention each other in a ring.
func FuzzScript(f *testing.F) {
	seed, _ := proto.Marshal(&yarnpb.ContainerLaunchContext{Command: []string{"{{A}} 1><LOG_DIR>/out"},
		Environment: []*yarnpb.StringStringMap{{Key: new("A"), Value: new("$B<CPS>$A")}, {Key: new("B"), Value: new("${A}")}}})
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		var spec yarnpb.ContainerLaunchContext
		if proto.Unmarshal(data, &spec) != nil {
			return
		}
		script, err := scriptFor(&spec, nil, "/logs")
		for _, entry := range spec.Environment {
			if err == nil && !strings.Contains(script, "\nexport "+entry.GetKey()+`="`) {
				t.Errorf("%q is not set in %q", entry.GetKey(), script)
			}
		}
	})
}
