package replay_test

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
	"example.com/jobtracker/internal/hadoop/yarn/replay"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Each recording is played against a cluster like the one that it was made on, with a shell script for the master's
// process. Java was content with the recorded replies, so each live reply must say at least what the recorded one did.
func TestRecordedClientsGetTheAnswersThatTheyGot(t *testing.T) {
	for _, name := range []string{"commands", "unknown-queue", "mapreduce", "sparkclient", "sparkcluster"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPlayer(t)
			for line := range strings.Lines(string(must(os.ReadFile(filepath.Join("testdata", name+".calls"))))) {
				p.play(must(replay.ParseLine(line)))
			}
			if len(p.applications) == 0 {
				t.Error("the recording has no application")
			}
		})
	}
}

// facts is a message's fields, each as PATH=VALUE with no indexes, or as PATH alone if its value differs between runs.
type facts map[string]bool

var (
	index = regexp.MustCompile(`\[\d+\]`)
	// changing matches what depends on the time, the machine, the user, or how far tasks have come.
	changing = regexp.MustCompile(`(time|timestamp|host|port|url|address|user|diagnostics|diagnostics_info|progress|identifier|password|service|key|cluster_id|response_id|exit_status|num_containers|current_capacity)$` +
		`|\.(app_resource_usage|limit|used|queue_statistics|\w+_utilization)\.|^\.state$`)
)

func (f facts) add(m proto.Message) facts {
	_ = protorange.Range(m.ProtoReflect(), func(v protopath.Values) error {
		last, path := v.Index(-1), index.ReplaceAllString(v.Path[1:].String(), "")
		if last.Step.Kind() != protopath.FieldAccessStep {
			return nil
		}
		if field := last.Step.FieldDescriptor(); field.Message() != nil || field.IsList() || changing.MatchString(path) {
			f[path] = true
		} else {
			f[fmt.Sprint(path, "=", last.Value.Interface())] = true
		}
		return nil
	})
	return f
}

func (f facts) lacking(want facts) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(fact string) bool { return f[fact] })
}

type player struct {
	t       *testing.T
	address string
	// dir is where the master's script leaves its tokens, and looks for the word to exit.
	dir            string
	client, master *ipc.Client
	// applications gives the live ID for a recorded one.
	applications map[hadoopio.ApplicationID]hadoopio.ApplicationID

	responseID int32
	// told is all that the master has heard, since a grant may come at an earlier or later heartbeat than it did.
	told     facts
	granted  map[hadoopio.ContainerID]*yarnpb.NodeId
	nmTokens map[int32]*yarnpb.Token
}

func newPlayer(t *testing.T) *player {
	cluster := clustertest.Start(t, devcluster.Config{Servers: 1, Nodes: 2, YARN: true, NodeFlags: []string{"--cpus", "2", "--memory", "4G"}})
	must(clustertest.Client(t, cluster).ApplyQueues(t.Context(), &api.ApplyQueuesRequest{Config: &api.QueueConfig{Queues: []*api.Queue{{Name: "default"}, {Name: "etl"}}}}))
	p := &player{t: t, address: cluster.Servers[0].YARNAddress, dir: t.TempDir(), applications: map[hadoopio.ApplicationID]hadoopio.ApplicationID{},
		told: facts{}, granted: map[hadoopio.ContainerID]*yarnpb.NodeId{}, nmTokens: map[int32]*yarnpb.Token{}}
	p.client = p.dial(p.address, ipc.Identity{User: "etl"})
	return p
}

func (p *player) dial(address string, identity ipc.Identity) *ipc.Client {
	c := must(ipc.Dial(p.t.Context(), address, identity))
	p.t.Cleanup(c.Close)
	return c
}

func (p *player) eventually(what string, try func() error) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		err := try()
		if err == nil {
			return
		} else if time.Now().After(deadline) {
			p.t.Fatalf("%s: %v", what, err)
		}
	}
}

func (p *player) translate(m proto.Message) {
	_ = protorange.Range(m.ProtoReflect(), func(v protopath.Values) error {
		if message, ok := v.Index(-1).Value.Interface().(interface{ Interface() proto.Message }); ok {
			if id, ok := message.Interface().(*yarnpb.ApplicationId); ok {
				if live, known := p.applications[hadoopio.ApplicationOf(id)]; known {
					id.ClusterTimestamp, id.Id = &live.Stamp, &live.Seq
				}
			}
		}
		return nil
	})
}

func (p *player) play(e replay.Exchange) {
	if p.translate(e.Request); e.Reply != nil {
		p.translate(e.Reply)
	}
	switch request := e.Request.(type) {
	case *yarnpb.SubmitApplicationRequest:
		launch := request.ApplicationSubmissionContext.AmContainerSpec
		launch.LocalResources = nil
		launch.Command = []string{"cp container_tokens", p.dir + "/new && cd", p.dir, "&& mv new tokens && until test -e exit; do sleep 0.05; done"}
	case *yarnpb.RegisterApplicationMasterRequest:
		p.master = p.dial(p.address, ipc.Identity{Token: p.masterToken()})
	case *yarnpb.AllocateRequest:
		if e.Reply != nil {
			p.allocate(request, e.Reply.(*yarnpb.AllocateResponse))
			return
		}
	case *yarnpb.FinishApplicationMasterRequest:
		defer func() { must(0, os.WriteFile(filepath.Join(p.dir, "exit"), nil, 0o666)) }()
	case *yarnpb.KillApplicationRequest:
		// Whether the first reply already says that the kill is complete is a matter of time.
		if killed, _ := e.Reply.(*yarnpb.KillApplicationResponse); killed != nil && !killed.GetIsKillCompleted() {
			killed.Reset()
		}
	}
	if repeatable := e.Method != "getNewApplication" && strings.HasPrefix(e.Method, "get") || e.Method == "forceKillApplication"; repeatable {
		p.eventually(e.Method, func() error { return p.compare(e) })
	} else if err := p.compare(e); err != nil {
		p.t.Fatalf("%s: %v", e.Method, err)
	}
}

func (p *player) compare(e replay.Exchange) error {
	connection, live := p.client, must(replay.NewMessage(e.Method, "Response"))
	if e.Protocol == ipc.MasterProtocol {
		connection = p.master
	}
	err := connection.Call(p.t.Context(), e.Protocol, e.Method, e.Request, live)
	if e.Exception != "" {
		if thrown, ok := errors.AsType[*ipc.Error](err); !ok || string(thrown.Class) != e.Exception {
			return fmt.Errorf("want a %s, got a %s: %w", e.Exception, ipc.ClassOf(err), err)
		}
		return nil
	} else if err != nil {
		return err
	}
	if fresh, ok := live.(*yarnpb.GetNewApplicationResponse); ok {
		p.applications[hadoopio.ApplicationOf(e.Reply.(*yarnpb.GetNewApplicationResponse).ApplicationId)] = hadoopio.ApplicationOf(fresh.ApplicationId)
		p.translate(e.Reply)
	}
	if lacking := (facts{}).add(live).lacking(facts{}.add(e.Reply)); len(lacking) > 0 {
		return fmt.Errorf("the reply lacks %q: %v", lacking, live)
	}
	return nil
}

func (p *player) masterToken() *yarnpb.Token {
	var file []byte
	p.eventually("the master's start", func() (err error) { file, err = os.ReadFile(filepath.Join(p.dir, "tokens")); return err })
	for _, entry := range must(hadoopio.ParseCredentials(file)).Tokens {
		if entry.Token.GetKind() == hadoopio.KindAMRM {
			return entry.Token
		}
	}
	p.t.Fatal("the master has no token")
	return nil
}

// allocate sends the request, and then heartbeats until the master has heard all that was in the recorded reply.
func (p *player) allocate(request *yarnpb.AllocateRequest, recorded *yarnpb.AllocateResponse) {
	for _, ended := range recorded.CompletedContainerStatuses {
		p.stop(ended.ContainerId)
	}
	p.eventually("allocate", func() error {
		var live yarnpb.AllocateResponse
		request.ResponseId = &p.responseID
		if err := p.master.Call(p.t.Context(), ipc.MasterProtocol, "allocate", request, &live); err != nil || live.GetResponseId() < p.responseID {
			p.t.Fatalf("allocate %d: %v, %v", p.responseID, &live, err)
		}
		request, p.responseID = &yarnpb.AllocateRequest{}, live.GetResponseId()
		for _, container := range live.AllocatedContainers {
			p.granted[hadoopio.ContainerOf(container.Id)] = container.NodeId
		}
		for _, token := range live.NmTokens {
			p.nmTokens[token.NodeId.GetPort()] = token.Token
		}
		if lacking := p.told.add(&live).lacking(facts{}.add(recorded)); len(lacking) > 0 {
			return fmt.Errorf("the master has not heard %q", lacking)
		}
		return nil
	})
}

// stop ends a container through its node, as its process did by exiting.
func (p *player) stop(id *yarnpb.ContainerId) {
	node := p.granted[hadoopio.ContainerOf(id)]
	if node == nil {
		p.t.Fatalf("%s was never granted", hadoopio.ContainerOf(id))
	}
	connection := p.dial(net.JoinHostPort(node.GetHost(), fmt.Sprint(node.GetPort())), ipc.Identity{Token: p.nmTokens[node.GetPort()]})
	must(0, connection.Call(p.t.Context(), ipc.ContainerProtocol, "stopContainers", &yarnpb.StopContainersRequest{ContainerId: []*yarnpb.ContainerId{id}}, &yarnpb.StopContainersResponse{}))
}
