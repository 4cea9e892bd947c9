package nodemanager_test

import (
	"archive/zip"
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/model/ids"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/internal/node/nodemanager"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/storagetest"
)

// nodeSecret is that of the node in testdata.
var nodeSecret, _ = hex.DecodeString("5aa183c7301b62bf668a349b6656cfeee4f06c38d250ce4407cadb17f6d35651")

func yarnNode(t *testing.T, configure ...func(*nodemanager.Config)) (*node, *session) {
	l := newLeader(t, 1)
	n := newNode(t, l)
	n.cfg.YARNListen, n.cfg.YARNShuffleListen = "127.0.0.1:0", "127.0.0.1:0"
	for _, change := range configure {
		change(&n.cfg)
	}
	n.start()
	return n, l.acceptWithSecret()
}

func (l *leader) acceptWithSecret() *session {
	s := l.greeted()
	s.orders <- &wirepb.Orders{Complete: true, Keep: s.hello.AttemptIds, Secret: nodeSecret}
	return s
}

// master plays an application's master towards one node.
type master struct {
	*session
	t           *testing.T
	job         *wirepb.JobInfo
	id          hadoopio.AttemptID
	granted     int64
	shufflePort uint32
}

func newMaster(t *testing.T, s *session, own *yarnpb.ContainerLaunchContext) *master {
	encoded, err := proto.Marshal(own)
	check(t, err)
	job := order(&api.JobSpec{Kind: &api.JobSpec_Application{Application: &api.Application{Master: &api.Application_YarnContext{YarnContext: encoded}}}}).Jobs[0]
	job.SubmitMicros = 1_700_000_000_123_456
	id, err := ids.ParseJob(job.Id)
	check(t, err)
	return &master{session: s, t: t, job: job, id: hadoopio.AttemptID{Application: hadoopio.ApplicationFor(id), Number: 1}}
}

func launchOf(commands ...string) *yarnpb.ContainerLaunchContext {
	return &yarnpb.ContainerLaunchContext{Command: commands}
}

func (m *master) next() hadoopio.ContainerID {
	m.granted++
	return hadoopio.ContainerID{Attempt: m.id, Number: m.granted + 1}
}

func (m *master) place(c hadoopio.ContainerID) hadoopio.ContainerID {
	orders := orderOf(m.job, "container", c.Native().Index, 0)
	orders.Start[0].KeepsOutput = true
	m.send(orders)
	return c
}

func (m *master) dial(key []byte) (*ipc.Client, error) {
	token := hadoopio.Mint(hadoopio.KindNM, "", &yarnpb.NMTokenIdentifier{AppAttemptId: m.id.Proto()}, key)
	return ipc.Dial(m.t.Context(), m.hello.Node.Labels["yarn"], ipc.Identity{Token: token})
}

func (m *master) call(method string, request, response proto.Message) error {
	m.t.Helper()
	client, err := m.dial(nodeSecret)
	check(m.t, err)
	defer client.Close()
	return client.Call(m.t.Context(), ipc.ContainerProtocol, method, request, response)
}

func startRequest(c hadoopio.ContainerID, launch *yarnpb.ContainerLaunchContext, key []byte) *yarnpb.StartContainersRequest {
	token := hadoopio.Mint(hadoopio.KindContainer, "", &yarnpb.ContainerTokenIdentifier{ContainerId: c.Proto()}, key)
	return &yarnpb.StartContainersRequest{StartContainerRequest: []*yarnpb.StartContainerRequest{{ContainerToken: token, ContainerLaunchContext: launch}}}
}

func refusalIn(failed []*yarnpb.ContainerExceptionMap) string {
	if len(failed) == 0 {
		return ""
	}
	return failed[0].Exception.GetClassName() + ": " + failed[0].Exception.GetMessage()
}

// tryStart returns the refusal, if there is one.
func (m *master) tryStart(c hadoopio.ContainerID, launch *yarnpb.ContainerLaunchContext) string {
	m.t.Helper()
	var response yarnpb.StartContainersResponse
	check(m.t, m.call("startContainers", startRequest(c, launch, nodeSecret), &response))
	m.shufflePort = binary.BigEndian.Uint32(response.ServicesMetaData[0].Value)
	return refusalIn(response.FailedRequests)
}

func (m *master) begin(launch *yarnpb.ContainerLaunchContext) hadoopio.ContainerID {
	m.t.Helper()
	c := m.place(m.next())
	if refusal := m.tryStart(c, launch); refusal != "" {
		m.t.Fatal(refusal)
	}
	return c
}

func (m *master) finish(c hadoopio.ContainerID, want api.Attempt_Outcome) *statepb.AttemptEnd {
	m.t.Helper()
	end := m.end(c.Native().String(), want)
	m.acknowledge(end.AttemptId)
	return end
}

func (m *master) outputOf(launch *yarnpb.ContainerLaunchContext) string {
	m.t.Helper()
	return m.stdout(m.finish(m.begin(launch), api.Attempt_SUCCEEDED).AttemptId)
}

func (m *master) tryStop(c hadoopio.ContainerID) string {
	m.t.Helper()
	var response yarnpb.StopContainersResponse
	check(m.t, m.call("stopContainers", &yarnpb.StopContainersRequest{ContainerId: []*yarnpb.ContainerId{c.Proto()}}, &response))
	return refusalIn(response.FailedRequests)
}

func (m *master) wantStatus(c hadoopio.ContainerID, want string) {
	m.t.Helper()
	var response yarnpb.GetContainerStatusesResponse
	check(m.t, m.call("getContainerStatuses", &yarnpb.GetContainerStatusesRequest{ContainerId: []*yarnpb.ContainerId{c.Proto()}}, &response))
	if len(response.Status) != 1 || fmt.Sprint(response.Status[0].GetState(), " ", response.Status[0].GetExitStatus()) != want {
		m.t.Errorf("%s is %v, want %s", c, &response, want)
	}
}

func (m *master) release() { m.orders <- &wirepb.Orders{ReleasedJobIds: []string{m.job.Id}} }

func wantEqual(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAYARNMasterGetsItsTokenAndVariables(t *testing.T) {
	t.Parallel()
	_, s := yarnNode(t)
	own := launchOf("echo $CONTAINER_ID $USER $APP_SUBMIT_TIME_ENV $NM_HOST:$NM_PORT; cat $HADOOP_TOKEN_FILE_LOCATION")
	own.Tokens = hadoopio.FormatCredentials(&yarnpb.Credentials{Secrets: []*yarnpb.CredentialsKV{{Alias: new("shuffle"), Secret: []byte("kept")}},
		Tokens: []*yarnpb.CredentialsKV{{Alias: new("parent"), Token: hadoopio.NewToken(hadoopio.KindAMRM, "", nil, nil)}}})
	m := newMaster(t, s, own)
	orders := orderOf(m.job, "master", 0, 1)
	orders.Start[0].Pass = "a pass"
	line, file, _ := strings.Cut(s.stdout(s.end(s.send(orders), api.Attempt_SUCCEEDED).AttemptId), "\n")
	wantEqual(t, line, fmt.Sprintf("container%s_02_000001 etl 1700000000123 %s", strings.TrimPrefix(m.job.Id, "job"), s.hello.Node.Labels["yarn"]))

	got, err := hadoopio.ParseCredentials([]byte(file))
	check(t, err)
	m.id.Number = 2
	want := hadoopio.Mint(hadoopio.KindAMRM, "", &yarnpb.AMRMTokenIdentifier{AppAttemptId: m.id.Proto(), KeyId: new(int32(1))}, []byte("a pass"))
	if len(got.Tokens) != 1 || !proto.Equal(got.Tokens[0].Token, want) || string(got.Secrets[0].Secret) != "kept" {
		t.Errorf("the master's credentials are %v", got)
	}
}

func TestAContainerIsLaunchedAsYARNDoes(t *testing.T) {
	t.Parallel()
	_, s := yarnNode(t)
	m := newMaster(t, s, launchOf("unused"))
	java := t.TempDir()
	launch := launchOf(`{ echo $A $CONTAINER_ID '\$literal' <ADD_OPENS>; echo problem >&2; ls -d tmp; }`, "1><LOG_DIR>/App.out", "2> <LOG_DIR>/App.err;",
		"echo logged >>$LOG_DIRS/syslog; exit 126")
	for _, pair := range [][2]string{{"A", "{{Z}}<CPS>a"}, {"Z", "${M}z"}, {"M", "m"}, {"CONTAINER_ID", "replaced"}, {"JAVA_HOME", java}} {
		launch.Environment = append(launch.Environment, &yarnpb.StringStringMap{Key: &pair[0], Value: &pair[1]})
	}
	c := m.begin(launch)
	end := m.finish(c, api.Attempt_EXIT_CODE)
	wantEqual(t, s.stdout(end.AttemptId), fmt.Sprintf("mz:a %s $literal\ntmp\n", c))
	wantEqual(t, string(end.StderrTail), "problem\nlogged\n")
	m.wantStatus(c, "C_COMPLETE 126")

	check(t, os.MkdirAll(filepath.Join(java, "lib", "modules"), 0o700))
	wantText(t, string(m.finish(m.begin(launch), api.Attempt_EXIT_CODE).StdoutTail), "$literal --add-opens=java.base/java.lang=ALL-UNNAMED --add-exports")
}

func TestAContainerWaitsForItsMasterAndStartsOnce(t *testing.T) {
	t.Parallel()
	_, s := yarnNode(t)
	m, g, starts := newMaster(t, s, launchOf("unused")), newGate(t), filepath.Join(t.TempDir(), "starts")
	launch, c := launchOf("echo once >>"+starts+";", g.wait()), m.next()

	// The master may hear of the container before the node does.
	client, err := m.dial(nodeSecret)
	check(t, err)
	defer client.Close()
	early, answered := &yarnpb.StartContainersResponse{}, make(chan error)
	go func() {
		answered <- client.Call(t.Context(), ipc.ContainerProtocol, "startContainers", startRequest(c, launch, nodeSecret), early)
	}()
	s.sync()
	m.place(c)
	check(t, receive(t, answered, "the answer"))
	wantEqual(t, refusalIn(early.FailedRequests)+m.tryStart(c, launch), "")
	m.wantStatus(c, "C_RUNNING -1000")
	g.open(t)
	m.finish(c, api.Attempt_SUCCEEDED)
	wantText(t, m.tryStart(c, launch), "already ended")
	wantEqual(t, contents(starts), "once\n")

	running, waiting, released := m.begin(launchOf("sleep 1000")), m.place(m.next()), m.place(m.next())
	wantEqual(t, m.tryStop(running)+m.tryStop(waiting)+m.tryStop(c), "")
	s.stop(released.Native().String(), time.Hour)
	for _, c := range []hadoopio.ContainerID{running, waiting, released} {
		m.finish(c, api.Attempt_KILLED)
		m.wantStatus(c, "C_COMPLETE -105")
	}
}

func TestOnlyItsMasterControlsAContainer(t *testing.T) {
	t.Parallel()
	_, s := yarnNode(t)
	m, other := newMaster(t, s, launchOf("unused")), newMaster(t, s, launchOf("unused"))
	c := m.place(m.next())
	wantText(t, other.tryStart(c, launchOf("true")), "does not belong to appattempt_")
	wantText(t, other.tryStop(c), "does not belong")
	wantText(t, m.tryStop(hadoopio.ContainerID{Attempt: hadoopio.AttemptID{Application: m.id.Application, Number: 2}, Number: 2}), "does not belong")
	wantText(t, m.tryStop(hadoopio.ContainerID{Attempt: m.id, Number: 1}), "only the ResourceManager")

	_, wrongKey := m.dial([]byte("another node's"))
	_, wrongKind := ipc.Dial(t.Context(), s.hello.Node.Labels["yarn"], ipc.Identity{Token: startRequest(c, nil, nodeSecret).StartContainerRequest[0].ContainerToken})
	wrongGrant := m.call("startContainers", startRequest(c, launchOf("true"), []byte("another node's")), &yarnpb.StartContainersResponse{})
	for _, err := range []error{wrongKey, wrongKind, wrongGrant} {
		wantEqual(t, string(ipc.ClassOf(err)), string(ipc.InvalidToken))
	}
	stranger, err := ipc.Dial(t.Context(), s.hello.Node.Labels["yarn"], ipc.Identity{User: "etl"})
	check(t, err)
	defer stranger.Close()
	err = stranger.Call(t.Context(), ipc.ContainerProtocol, "stopContainers", &yarnpb.StopContainersRequest{}, &yarnpb.StopContainersResponse{})
	wantEqual(t, string(ipc.ClassOf(err)), string(ipc.AccessControl))

	launch := launchOf("true")
	launch.ServiceData = []*yarnpb.StringBytesMap{{Key: new("spark_shuffle")}}
	wantText(t, m.tryStart(c, launch), "InvalidAuxServiceException", `"spark_shuffle"`)
	m.wantStatus(c, "C_RUNNING -1000")
}

func zipOf(t *testing.T, names ...string) string {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for _, name := range names {
		file, err := w.Create(name)
		check(t, err)
		fmt.Fprintln(file, "echo", name)
	}
	check(t, w.Close())
	return archive.String()
}

// resourceAt describes the file at path, after writing it unless data is empty.
func resourceAt(t *testing.T, key, path, data string, kind yarnpb.LocalResourceType) *yarnpb.StringLocalResourceMap {
	if data != "" {
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		check(t, os.WriteFile(path, []byte(data), 0o600))
	}
	info, err := os.Stat(path)
	check(t, err)
	return &yarnpb.StringLocalResourceMap{Key: &key, Value: &yarnpb.LocalResource{Type: &kind, Visibility: yarnpb.LocalResourceVisibility_APPLICATION.Enum(),
		Resource: &yarnpb.URL{Scheme: new("file"), Port: new(int32(-1)), File: &path}, Size: new(info.Size()), Timestamp: new(info.ModTime().UnixMilli())}}
}

func withResources(command string, resources ...*yarnpb.StringLocalResourceMap) *yarnpb.ContainerLaunchContext {
	return &yarnpb.ContainerLaunchContext{Command: []string{command}, LocalResources: resources}
}

func TestResourcesAreFetchedOnceForAnApplication(t *testing.T) {
	t.Parallel()
	n, s := yarnNode(t)
	m, source := newMaster(t, s, launchOf("unused")), t.TempDir()
	jar := resourceAt(t, "job.jar", source+"/job.jar", zipOf(t, "lib/dep.jar", "Main.class"), yarnpb.LocalResourceType_PATTERN)
	jar.Value.Pattern = new("(?:classes/|lib/).*")
	resourceAt(t, "", source+"/libjars/extra.jar", "extra\n", yarnpb.LocalResourceType_FILE)
	launch := withResources("submit/split; tools/bin/run; cat extra.jar plain; find job.jar/ -type f | sort", jar,
		resourceAt(t, "submit/split", source+"/job.split", "echo split\n", yarnpb.LocalResourceType_FILE),
		resourceAt(t, "tools", source+"/tools.zip", zipOf(t, "bin/run"), yarnpb.LocalResourceType_ARCHIVE),
		resourceAt(t, "plain", source+"/notes.txt", "no archive\n", yarnpb.LocalResourceType_ARCHIVE),
		resourceAt(t, "libjars/*", source+"/libjars", "", yarnpb.LocalResourceType_FILE))
	const want = "split\nbin/run\nextra\nno archive\njob.jar/job.jar\njob.jar/lib/dep.jar\n"
	for _, c := range []hadoopio.ContainerID{m.begin(launch), m.begin(launch), m.begin(launch)} {
		wantEqual(t, s.stdout(m.finish(c, api.Attempt_SUCCEEDED).AttemptId), want)
	}
	check(t, os.RemoveAll(source))
	wantEqual(t, m.outputOf(launch), want)

	other := newMaster(t, s, launchOf("unused"))
	wantText(t, other.finish(other.begin(launch), api.Attempt_START_FAILED).Diagnostics, "cannot fetch the resource", source, "shared storage")
	m.release()
	other.release()
	eventually(t, "the applications' folders are gone", func() bool {
		left, err := os.ReadDir(n.path("yarn", "applications"))
		return err == nil && len(left) == 0
	})
}

func TestResourcesComeFromS3WithTheContextsCredentials(t *testing.T) {
	t.Parallel()
	s3 := httptest.NewServer(gofakes3.New(s3mem.New()).Server())
	defer s3.Close()
	backend, err := storagetest.S3Backend(t, s3.Listener.Addr().String())
	check(t, err)
	backend.Env["AWS_REGION"] = "us-east-1"
	bucket, launch := backend.New(t), launchOf("tools/run; folder/inner/run")
	for name, value := range backend.Env {
		launch.Environment = append(launch.Environment, &yarnpb.StringStringMap{Key: &name, Value: &value})
	}
	for key, path := range map[string]storage.Path{"tools": bucket.Write("tools.zip", zipOf(t, "run")), "folder": bucket.Write("folder/inner/run", "echo inner").Dir().Dir()} {
		info, err := bucket.Client.Stat(t.Context(), path)
		check(t, err)
		launch.LocalResources = append(launch.LocalResources, &yarnpb.StringLocalResourceMap{Key: &key, Value: &yarnpb.LocalResource{
			Resource: &yarnpb.URL{Scheme: new("s3a"), Host: &path.Host, File: &path.Name}, Timestamp: new(max(info.ModTime.UnixMilli(), 1)), Type: yarnpb.LocalResourceType_ARCHIVE.Enum()}})
	}
	_, s := yarnNode(t)
	wantEqual(t, newMaster(t, s, launchOf("unused")).outputOf(launch), "run\ninner\n")
}

func TestAUsersCacheOutlivesApplicationsWithinItsBound(t *testing.T) {
	t.Parallel()
	_, s := yarnNode(t, func(c *nodemanager.Config) { c.CacheBytes = 150 })
	source := t.TempDir()
	use := func(name, data string) (*master, *yarnpb.ContainerLaunchContext, string) {
		m, resource := newMaster(t, s, launchOf("unused")), resourceAt(t, "file", source+"/"+name, data, yarnpb.LocalResourceType_FILE)
		resource.Value.Visibility = yarnpb.LocalResourceVisibility_PRIVATE.Enum()
		launch := withResources("readlink -n file", resource)
		return m, launch, m.outputOf(launch)
	}
	_, _, inUse := use("in-use", strings.Repeat("x", 50))
	older, _, olderPath := use("older", strings.Repeat("x", 100))
	newer, launch, newerPath := use("newer", strings.Repeat("x", 100))
	check(t, os.RemoveAll(source))
	older.release()
	newer.release()
	eventually(t, "the older resource is dropped", func() bool { return !exists(olderPath) })
	wantEqual(t, newMaster(t, s, launchOf("unused")).outputOf(launch), newerPath)
	if !exists(inUse) {
		t.Error("a running application's resource was dropped")
	}
	stranger := newMaster(t, s, launchOf("unused"))
	stranger.job.User = "another"
	stranger.finish(stranger.begin(launch), api.Attempt_START_FAILED)
}

func TestABadLaunchContextFailsWithItsCause(t *testing.T) {
	t.Parallel()
	_, s := yarnNode(t)
	m, source := newMaster(t, s, launchOf("unused")), t.TempDir()
	file := func(key string) *yarnpb.StringLocalResourceMap {
		return resourceAt(t, key, filepath.Join(t.TempDir(), "file"), "data", yarnpb.LocalResourceType_FILE)
	}
	changed, foreign := file("changed"), file("foreign")
	*changed.Value.Timestamp -= 5000
	foreign.Value.Resource.Scheme = new("gopher")
	for want, launch := range map[string]*yarnpb.ContainerLaunchContext{
		"the node is broken":        launchOf("echo the node is broken >$TMPDIR/failure; exit 126"),
		"has no command":            {},
		`the variable "a.b"`:        {Command: []string{"true"}, Environment: []*yarnpb.StringStringMap{{Key: new("a.b")}}},
		"changed on src filesystem": withResources("true", changed),
		`"gopher" is not supported`: withResources("true", foreign),
		"stays inside the folder":   withResources("true", file("../outside")),
		`resource "tools/inside"`:   withResources("true", resourceAt(t, "tools", source+"/a.zip", zipOf(t, "a"), yarnpb.LocalResourceType_ARCHIVE), file("tools/inside")),
		"not a whole zip":           withResources("true", resourceAt(t, "bad", source+"/bad.zip", "text", yarnpb.LocalResourceType_ARCHIVE)),
	} {
		wantText(t, m.finish(m.begin(launch), api.Attempt_START_FAILED).Diagnostics, want)
	}
}

func (m *master) fetch(key []byte) (int, string) {
	target := fmt.Sprintf("/mapOutput?job=%s&reduce=0&map=attempt_1_0001_m_000000_0", m.job.Id)
	request, err := http.NewRequest(http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d%s", m.shufflePort, target), nil)
	check(m.t, err)
	request.Header = http.Header{"Name": {"mapreduce"}, "Version": {"1.0.0"},
		"Urlhash": {base64.StdEncoding.EncodeToString(hadoopio.Password(fmt.Append(nil, m.shufflePort, target), key))}}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	check(m.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(m.t, err)
	return response.StatusCode, string(body)
}

func TestContainersAndTheirShuffleOutliveTheNodeManager(t *testing.T) {
	t.Parallel()
	n, s := yarnNode(t)
	m, g, key, index := newMaster(t, s, launchOf("unused")), newGate(t), []byte("the job's key"), filepath.Join(t.TempDir(), "index")
	record, _ := binary.Append(nil, binary.BigEndian, []int64{0, 4, 4})
	check(t, os.WriteFile(index, record, 0o600))
	const output = "$LOCAL_DIRS/output/attempt_1_0001_m_000000_0"
	mapper := launchOf("mkdir -p", output, "; printf data >", output+"/file.out; cp", index, output+"/file.out.index; exit 3")
	mapper.ServiceData = []*yarnpb.StringBytesMap{{Key: new("mapreduce_shuffle"), Value: hadoopio.AppendToken(nil, hadoopio.NewToken("mapreduce.job", "", nil, key))}}
	done := m.begin(mapper)
	m.finish(done, api.Attempt_EXIT_CODE)
	running, waiting := m.begin(launchOf(g.wait(), "; echo survived >$LOG_DIRS/stdout")), m.place(m.next())
	s.sync()

	n.stop()
	n.start()
	m.session = s.leader.acceptWithSecret()
	if !slices.Contains(m.hello.KeptJobIds, m.job.Id) {
		t.Errorf("the node does not list the application: %v", m.hello)
	}
	m.finish(waiting, api.Attempt_NODE_FAULT)
	m.wantStatus(done, "C_COMPLETE 3")
	wantEqual(t, m.tryStart(running, launchOf("false")), "")
	g.open(t)
	wantEqual(t, m.stdout(m.finish(running, api.Attempt_SUCCEEDED).AttemptId), "survived\n")
	wantEqual(t, fmt.Sprint(m.fetch(key)), "200\x19attempt_1_0001_m_000000_0\x04\x04\x00data")
	m.release()
	eventually(t, "the shuffle key is dropped", func() bool { status, _ := m.fetch(key); return status == http.StatusUnauthorized })
}

// Only the resources' place and time, and Java, differ from the recorded run.
func TestARecordedMapIsLaunched(t *testing.T) {
	t.Parallel()
	var request yarnpb.StartContainersRequest
	check(t, prototext.Unmarshal([]byte(contents("testdata/start_map.txtpb")), &request))
	launch, home := request.StartContainerRequest[0].ContainerLaunchContext, t.TempDir()
	for _, entry := range launch.LocalResources {
		here := resourceAt(t, "", filepath.Join(home, entry.GetKey()), zipOf(t, "WordCount.class", "lib/dep.jar"), 0).Value
		entry.Value.Resource.File, entry.Value.Timestamp = here.Resource.File, here.Timestamp
	}
	check(t, os.Mkdir(home+"/bin", 0o700))
	check(t, os.WriteFile(home+"/bin/java", []byte(`#!/bin/sh
{ echo "$*"; echo "$CLASSPATH"; echo $CONTAINER_ID job.xml* job.jar/* $LD_LIBRARY_PATH; } | sed "s|$LOG_DIRS|LOGS|g; s|$PWD|PWD|g"
echo logged >>$LOG_DIRS/syslog; exit 1
`), 0o700))
	for name, value := range map[string]string{"JAVA_HOME": home, "HADOOP_COMMON_HOME": "/common", "HADOOP_CONF_DIR": "/conf"} {
		launch.Environment = append(launch.Environment, &yarnpb.StringStringMap{Key: &name, Value: &value})
	}
	_, s := yarnNode(t)
	m := newMaster(t, s, launchOf("unused"))
	c := hadoopio.ContainerID{Attempt: hadoopio.AttemptID{Application: hadoopio.ApplicationID{Stamp: 202612251457, Seq: 1}, Number: 1}, Number: 3}
	m.job.Id, m.id = c.Native().Job.String(), c.Attempt
	m.place(c)
	var response yarnpb.StartContainersResponse
	check(t, m.call("startContainers", &request, &response))
	wantEqual(t, refusalIn(response.FailedRequests), "")

	end := m.finish(c, api.Attempt_EXIT_CODE)
	wantEqual(t, string(end.StderrTail), "logged\n")
	wantText(t, string(end.StdoutTail), "-XX:-UsePerfData -Djava.io.tmpdir=PWD/tmp ", " -Dyarn.app.container.log.dir=LOGS ", " attempt_202612251457_0001_m_000001_0 3\n",
		"\nPWD:/conf:/common/share/hadoop/common/*:", ":job.jar/lib/*:PWD/*\n", c.String()+" job.xml job.jar/job.jar job.jar/lib PWD:/common/lib/native\n")
	m.shufflePort = binary.BigEndian.Uint32(response.ServicesMetaData[0].Value)
	wantText(t, fmt.Sprint(m.fetch([]byte("\xf6\x3e\xdd\xd6\x35\x5a\x97\xc5"))), "404")
}

func TestYARNSettingsAreChecked(t *testing.T) {
	base := nodemanager.Config{Name: "n1", Insecure: true, Join: []string{"127.0.0.1:8021"}}
	for want, change := range map[string]func(*nodemanager.Config){
		"allows only loopback":            func(c *nodemanager.Config) { c.YARNListen = "0.0.0.0:8041" },
		"--yarn-listen must be HOST:PORT": func(c *nodemanager.Config) { c.YARNListen = "127.0.0.1" },
		"needs --yarn-listen":             func(c *nodemanager.Config) { c.YARNShuffleListen = "127.0.0.1:13562" },
		"set that with --yarn-listen":     func(c *nodemanager.Config) { c.Labels = map[string]string{"yarn": "yes"} },
	} {
		cfg := base
		change(&cfg)
		wantText(t, fmt.Sprint(cfg.Check()), want)
	}
}
