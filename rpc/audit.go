package rpc

import (
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/wirepb"
	"example.com/jobtracker/rpc/audit"
)

const (
	maxActionBytes = 128
	// maxSubjectBytes holds the IDs of a whole batch.
	maxSubjectBytes = 48 << 10
	// maxRefusedBytes is less, since a refusal costs its caller next to nothing.
	maxRefusedBytes = 1 << 10
)

// actionOf returns a method's bare name, or any other path as it is.
func actionOf(path string) string {
	if strings.HasPrefix(path, "/jobtracker.") {
		path = path[strings.LastIndexByte(path, '/')+1:]
	}
	return path[:min(len(path), maxActionBytes)]
}

func outcomeOf(err error) string {
	if err == nil {
		return "ok"
	}
	return strings.ToLower(classify(err).detail.Reason.String())
}

func (s *Service) audit(who principal, path, subject, outcome string) {
	s.Audit.Record(audit.Entry{User: strings.TrimSpace(who.name()), Token: who.info.GetId(), From: who.from,
		Action: actionOf(path), Subject: units.Cut(subject, maxSubjectBytes), Outcome: outcome})
}

// auditCall notes a call that this server has decided.
func (c *call) auditCall(procedure string, request, response any, err error) {
	if c.Audit == nil {
		return
	}
	subject, results := "", []*api.JobResult(nil)
	switch r := request.(type) {
	// These hold a spec or a key, which stay out.
	case *api.SubmitJobRequest, *api.SubmitJobsRequest:
	case *api.PutScheduleRequest:
		subject = r.Spec.GetName()
	case *api.AllocateRequest:
		// It is also a master's heartbeat, and may hold commands.
		if err == nil {
			return
		}
		subject = r.AttemptId
	case *api.FinishApplicationRequest:
		subject = r.AttemptId + " " + r.State.String() // Its diagnostics may quote the user's data.
	case *wirepb.EnrolRequest:
		subject = r.NodeId
	case proto.Message:
		subject = protojson.MarshalOptions{}.Format(r)
	}
	switch r := response.(type) {
	case *api.SubmitJobResponse:
		subject = r.GetJob().GetId()
	case *api.RunScheduleResponse:
		subject = strings.TrimSpace(r.GetJob().GetId() + " " + subject)
	case *api.CreateTokenResponse:
		subject = strings.TrimSpace(r.GetToken().GetId() + " " + subject)
	case interface{ GetResults() []*api.JobResult }:
		results = r.GetResults()
	}
	if err != nil {
		subject = units.Cut(subject, maxRefusedBytes)
	}
	if len(results) == 0 {
		c.audit(c.principal, procedure, subject, outcomeOf(err))
		return
	}
	byOutcome := map[string][]string{}
	for _, result := range results {
		outcome := "ok"
		if result.Error != nil {
			outcome = outcomeOf(apiError{result.Error})
		}
		byOutcome[outcome] = append(byOutcome[outcome], result.Id)
	}
	for outcome, ids := range byOutcome {
		c.audit(c.principal, procedure, strings.TrimSpace(strings.Join(ids, " ")), outcome)
	}
}
