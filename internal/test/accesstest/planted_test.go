package accesstest

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/server/devcluster"
)

// The secrets that the user etl puts in jobs. Each says where it was planted.
const (
	inEnv     = "hushEnvironment"
	inCmdenv  = "hushCmdenv"
	inSetting = "hushSetting"
	inMapEnv  = "hushMapEnv"
	inWebhook = "hushWebhook"
	inContext = "hushYarnContext"
	inRefusal = "hushRefusedSpec"
	inStep    = "hushStepOfWorkflow"
	inSlot    = "hushStepOfSchedule"

	inRecord  = "hushInputRecord"
	inStdout  = "hushStdout"
	inStderr  = "hushStderr"
	inProgram = "hushFirstLine"
	inVerdict = "hushVerdict"

	inResult = "hushResult"
	inPath   = "hushPathOfResult"
	// resultName is no secret, since pages and the audit log repeat what a caller has asked for.
	resultName = "result"
	// public is in the name of each job. Finding it shows that a search could have found the others.
	public = "seenByAll"
)

var (
	// specSecrets are for the owner, on request, and dataSecrets for those who may read logs.
	specSecrets = []string{inEnv, inCmdenv, inSetting, inMapEnv, inWebhook, inContext, inRefusal, inStep, inSlot}
	dataSecrets = []string{inRecord, inStdout, inStderr, inProgram, inVerdict, inResult, inPath}
	allSecrets  = slices.Concat(specSecrets, dataSecrets)
)

// found returns those of the texts that are in some data: as they are, in hex, or at any place within base64.
func found(data []byte, texts ...string) (present []string) {
	for _, text := range texts {
		forms := []string{text, hex.EncodeToString([]byte(text))}
		for skip := range 3 {
			rest := text[skip:]
			forms = append(forms, base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])))
		}
		if slices.ContainsFunc(forms, func(form string) bool { return bytes.Contains(data, []byte(form)) }) {
			present = append(present, text)
		}
	}
	return present
}

// plantation is a cluster in which etl has jobs of every kind, with a secret wherever one can be.
type plantation struct {
	*cluster
	// home stands for etl's own disk.
	home, archive string
	ownerToken    string
	owner         *client.Client
	jobs          []string
	// resultPosition is where the one result lies.
	resultPosition string
	// webhooks holds the URL and the body of each call.
	webhooks sync.Map
}

func plant(t *testing.T) *plantation {
	p := &plantation{home: t.TempDir(), archive: t.TempDir()}
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		p.webhooks.Store(r.URL.String(), body)
	}))
	t.Cleanup(receiver.Close)
	signingKey := filepath.Join(p.home, "signing key")
	if err := os.WriteFile(signingKey, []byte("sixteen bytes or more"), 0o600); err != nil {
		t.Fatal(err)
	}
	// Nothing answers at this address, so what is logged of a webhook that fails is searched too.
	dead := httptest.NewServer(nil)
	dead.Close()
	p.cluster = start(t, devcluster.Config{Servers: 3, Nodes: 1, YARN: true, NodeFlags: []string{"--log-level", "debug"}, ServerFlags: []string{
		"--log-level", "debug", "--archive", p.archive, "--webhook-secret-file", signingKey, "--webhook-allow", receiver.Listener.Addr().String() + "," + dead.Listener.Addr().String(),
	}})
	must(p.admin.ApplyQueues(p.ctx, &api.ApplyQueuesRequest{Config: &api.QueueConfig{Queues: []*api.Queue{{Name: "default", Administer: &api.ACL{Groups: []string{"oncall"}}}}}}))
	p.ownerToken = p.token("etl", api.Token_USER)
	p.owner = p.as(p.ownerToken)

	hook := receiver.URL + "/$jobId?key=" + inWebhook
	prints := p.write("prints", p.expect("$PASSWORD", inEnv)+"echo "+inStdout+"; echo "+inStderr+" >&2; $1")
	p.fail("exited with status 3", p.add(&api.JobSpec{Kind: command(prints, "exit 3"), Env: map[string]string{"PASSWORD": inEnv}, WebhookUrl: hook}))
	unstartable := filepath.Join(p.home, "unstartable")
	p.check(os.WriteFile(unstartable, []byte("#!/"+inProgram+"\n"), 0o700))
	p.fail(inProgram, p.add(&api.JobSpec{Kind: command(unstartable), WebhookUrl: dead.URL + "/" + inWebhook}))
	p.fail("", p.streaming())
	p.fail(inVerdict, p.application(hook))
	p.leaveResult()
	p.refusedSpecs()
	p.workflowAndSchedule(hook)
	ended := slices.Clone(p.jobs)

	running := p.add(&api.JobSpec{Kind: command(prints, "sleep 600"), Env: map[string]string{"PASSWORD": inEnv}, WebhookUrl: hook})
	p.eventually("the last job prints", func() bool {
		first := make([]byte, len(inStdout))
		_, err := io.ReadFull(p.owner.Log(p.ctx, &api.ReadLogRequest{AttemptId: p.firstAttempt(running).Id}), first)
		return err == nil
	})
	p.eventually("the others are archived, and their webhooks called", func() bool {
		_, first := p.webhooks.Load("/" + ended[0] + "?key=" + inWebhook)
		_, last := p.webhooks.Load("/" + ended[3] + "?key=" + inWebhook)
		return first && last && len(must(filepath.Glob(p.archive+"/*/job.json"))) == len(ended)
	})
	return p
}

func command(argv ...string) *api.JobSpec_Command {
	return &api.JobSpec_Command{Command: &api.Command{Argv: argv}}
}

func (p *plantation) write(name, script string) string {
	path := filepath.Join(p.home, name)
	p.check(os.WriteFile(path, []byte("#!/bin/sh\n"+script+"\n"), 0o700))
	return path
}

// expect is a line of script that gives up unless a secret has reached the task.
func (p *plantation) expect(variable, secret string) string {
	return fmt.Sprintf("test \"%s\" = %s || exit 99\n", variable, secret)
}

func (p *plantation) add(spec *api.JobSpec) string {
	spec.Name, spec.Resources = public, &api.Resources{Cpus: 0.1}
	p.jobs = append(p.jobs, p.submit(p.owner, spec))
	return p.jobs[len(p.jobs)-1]
}

func (p *plantation) fail(words, id string) {
	p.t.Helper()
	job := must(p.owner.Wait(p.ctx, id, nil))
	if job.State != api.Job_FAILED || !strings.Contains(job.Diagnostics, words) || job.Failure.GetExitCode() == 99 {
		p.t.Fatalf("want a failure with %q, got %v", words, job)
	}
}

// streaming submits a job that fails over a record which aggregate cannot add.
func (p *plantation) streaming() string {
	input := filepath.Join(p.home, "input")
	p.check(os.WriteFile(input, []byte("LongValueSum:key\t"+inRecord+"\n"), 0o600))
	mapper := p.write("mapper", p.expect("$PASSWORD", inCmdenv)+p.expect("$db_url", inSetting)+p.expect("$PASS", inMapEnv)+"tee /dev/stderr")
	_, err := p.cli(p.ownerToken, "streaming", "-D", "mapreduce.job.name="+public, "-D", "db.url="+inSetting, "-D", "mapreduce.map.env=PASS="+inMapEnv,
		"-D", "mapreduce.map.maxattempts=1", "-D", "mapreduce.reduce.maxattempts=1",
		"-cmdenv", "PASSWORD="+inCmdenv, "-input", input, "-output", filepath.Join(p.home, "output"), "-mapper", mapper, "-reducer", "aggregate")
	job := must(p.owner.Job(p.ctx, &api.GetJobRequest{Id: "last"}))
	if err == nil || job.Kind != "streaming" {
		p.t.Fatalf("the streaming job gave %v, and the last job is %v", err, job)
	}
	p.jobs = append(p.jobs, job.Id)
	return job.Id
}

// application submits a YARN application, and gives its master's verdict for it.
func (p *plantation) application(webhook string) string {
	started, done := filepath.Join(p.home, "started"), filepath.Join(p.home, "done")
	launch := &yarnpb.ContainerLaunchContext{
		Command:     []string{p.write("master", p.expect("$PASSWORD", inContext)+"touch "+started+"; until test -e "+done+"; do sleep 0.05; done")},
		Environment: []*yarnpb.StringStringMap{{Key: new("PASSWORD"), Value: new(inContext)}},
	}
	id := p.add(&api.JobSpec{
		Kind:        &api.JobSpec_Application{Application: &api.Application{Master: &api.Application_YarnContext{YarnContext: must(proto.Marshal(launch))}}},
		Constraints: []*api.Constraint{{Label: "yarn"}}, WebhookUrl: webhook,
	})
	p.eventually("the master starts", func() bool { _, err := os.Stat(started); return err == nil })
	attempt := p.firstAttempt(id).Id
	verdict := fmt.Sprintf(`{"attempt_id":%q,"state":"FAILED","diagnostics":%q}`, attempt, inVerdict)
	pass := p.serverCredentials().Sealer.CallerTicket(auth.MasterTicket, attempt)
	if status, body := p.send(p.browser(), p.follower().Address, pass, "POST "+apiconnect.ApplicationServiceFinishApplicationProcedure+" "+verdict); status != http.StatusOK {
		p.t.Fatalf("the verdict got %d %s", status, body)
	}
	p.check(os.WriteFile(done, nil, 0o600))
	return id
}

// leaveResult runs a job that leaves a file named inPath, and one named resultName which holds inResult.
func (p *plantation) leaveResult() {
	id := p.add(&api.JobSpec{Kind: command(p.write("leaves", "printf "+inResult+" >"+resultName+"; printf 'longer than the other' >"+inPath))})
	must(p.owner.Wait(p.ctx, id, nil))
	p.eventually("its result is stored", func() bool {
		_, answer := p.send(p.browser(), p.Servers[0].Address, p.ownerToken, fmt.Sprintf(`%sResultService/ListResults {"job_id":%q}`, calls, id))
		if match := regexp.MustCompile(`"position":\s*"(\d+)"`).FindSubmatch(answer); match != nil {
			p.resultPosition = string(match[1])
		}
		return p.resultPosition != ""
	})
}

// workflowAndSchedule runs a workflow whose step fails, and makes a schedule of another, whose slots are on leap days.
func (p *plantation) workflowAndSchedule(webhook string) {
	workflow := func(secret string) *api.JobSpec {
		script := p.write(secret[len("hush"):], p.expect("$SHARED", inEnv)+p.expect("$OWN", secret)+"echo "+inStderr+" >&2; exit 3")
		step := &api.Step{Name: "only", Spec: &api.JobSpec{Kind: command(script), Env: map[string]string{"OWN": secret}, Resources: &api.Resources{Cpus: 0.1}}}
		return &api.JobSpec{Name: public, Env: map[string]string{"SHARED": inEnv}, WebhookUrl: webhook, Kind: &api.JobSpec_Workflow{Workflow: &api.Workflow{Steps: []*api.Step{step}}}}
	}
	id := p.submit(p.owner, workflow(inStep))
	p.fail("step only failed", id)
	step := must(p.owner.Job(p.ctx, &api.GetJobRequest{Id: id + "/only"})).Id
	p.fail("exited with status 3", step)
	p.jobs = append(p.jobs, id, step)
	must(p.owner.PutSchedule(p.ctx, &api.PutScheduleRequest{Spec: &api.ScheduleSpec{Name: public, Timing: &api.Timing{Cron: "0 0 29 2 *"}, Job: workflow(inSlot)}}))
}

// refusedSpecs are refused in words that may quote them.
func (p *plantation) refusedSpecs() {
	for words, spec := range map[string]*api.JobSpec{
		"http or https": {Kind: command("true"), WebhookUrl: "htps://hooks.example/" + inRefusal},
		inRefusal:       {Kind: &api.JobSpec_Streaming{Streaming: &api.Streaming{Settings: map[string]string{"mapreduce.task.timeout": inRefusal}}}},
	} {
		_, err := p.owner.Submit(p.ctx, &api.SubmitJobRequest{Spec: spec})
		p.refused(err, client.ErrInvalid, words)
	}
}
