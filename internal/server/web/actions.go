package web

import (
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

// formText returns a field of the form, in a shape that the API can carry.
func (v *visit) formText(name string) string {
	return strings.TrimSpace(strings.ToValidUTF8(v.r.PostFormValue(name), "\uFFFD"))
}

// queryText returns a parameter of the URL, in a shape that the API can carry.
func (v *visit) queryText(name string) string {
	return strings.ToValidUTF8(v.r.URL.Query().Get(name), "\uFFFD")
}

func (v *visit) changeJob() (err error) {
	ctx, id := v.r.Context(), strings.ToValidUTF8(v.r.PathValue("id"), "?")
	switch action := v.formText("action"); action {
	case "kill":
		err = v.kill(id)
	case "retry":
		err = v.retry(id)
	case "hold", "release":
		_, err = call[api.UpdateJobResponse](ctx, v, apiconnect.JobServiceUpdateJobProcedure, &api.UpdateJobRequest{Id: id, Held: new(action == "hold")})
	case "priority":
		priority := api.Priority(api.Priority_value[v.formText("priority")])
		if priority == api.Priority_PRIORITY_UNSPECIFIED {
			return refuse(connect.CodeInvalidArgument, "%.32q is not a priority; use VERY_LOW, LOW, NORMAL, HIGH or VERY_HIGH", v.formText("priority"))
		}
		_, err = call[api.UpdateJobResponse](ctx, v, apiconnect.JobServiceUpdateJobProcedure, &api.UpdateJobRequest{Id: id, Priority: priority})
	default:
		err = refuse(connect.CodeInvalidArgument, "%.32q is not an action; use kill, retry, hold, release or priority", action)
	}
	if err != nil {
		return err
	}
	return v.redirect(v.nextPage("/jobs"))
}

func (v *visit) retry(id string) (err error) {
	request := &api.RetryJobRequest{Id: id, Dependents: v.formText("dependents") != ""}
	if memory := v.formText("memory"); memory != "" {
		if request.MemoryBytes, err = units.ParseBytes(memory); err != nil {
			return connect.NewError(connect.CodeInvalidArgument, err)
		}
	}
	answer, err := call[api.RetryJobResponse](v.r.Context(), v, apiconnect.JobServiceRetryJobProcedure, request)
	for _, dependent := range answer.GetDependents() {
		if dependent.Error != nil {
			return refuse(connect.CodeFailedPrecondition, "the job runs again, but not all that were skipped for it do: %s", dependent.Error.Message)
		}
	}
	return err
}

func (v *visit) kill(id string) error {
	answer, err := call[api.KillJobsResponse](v.r.Context(), v, apiconnect.JobServiceKillJobsProcedure, &api.KillJobsRequest{Ids: []string{id}, Reason: v.formText("reason")})
	for _, result := range answer.GetResults() {
		if result.Error != nil {
			code := connect.CodeFailedPrecondition
			switch result.Error.Reason {
			case api.Error_DENIED:
				code = connect.CodePermissionDenied
			case api.Error_NOT_FOUND, api.Error_EXPIRED:
				code = connect.CodeNotFound
			}
			return refuse(code, "%s", result.Error.Message)
		}
	}
	return err
}

func (v *visit) changeSchedule() (err error) {
	ctx, name := v.r.Context(), v.scheduleRef()
	switch action := v.formText("action"); action {
	case "pause":
		_, err = call[api.PauseScheduleResponse](ctx, v, apiconnect.ScheduleServicePauseScheduleProcedure, &api.PauseScheduleRequest{Name: name, Reason: v.formText("reason")})
	case "resume":
		_, err = call[api.ResumeScheduleResponse](ctx, v, apiconnect.ScheduleServiceResumeScheduleProcedure, &api.ResumeScheduleRequest{Name: name})
	case "run":
		made, err := call[api.RunScheduleResponse](ctx, v, apiconnect.ScheduleServiceRunScheduleProcedure, &api.RunScheduleRequest{Name: name})
		if err != nil {
			return err
		}
		return v.redirect("/jobs/" + made.Job.Id)
	default:
		err = refuse(connect.CodeInvalidArgument, "%.32q is not an action; use pause, resume or run", action)
	}
	if err != nil {
		return err
	}
	return v.redirect(v.nextPage("/schedules"))
}

func (v *visit) changeNode() (err error) {
	ctx, name := v.r.Context(), strings.ToValidUTF8(v.r.PathValue("name"), "?")
	switch action := v.formText("action"); action {
	case "drain":
		request := &api.DrainNodeRequest{Name: name, Reason: v.formText("reason")}
		if text := v.formText("deadline"); text != "" {
			deadline, err := units.ParseDuration(text)
			if err != nil {
				return connect.NewError(connect.CodeInvalidArgument, err)
			}
			request.Deadline = durationpb.New(deadline)
		}
		_, err = call[api.DrainNodeResponse](ctx, v, apiconnect.ClusterServiceDrainNodeProcedure, request)
	case "resume":
		_, err = call[api.ResumeNodeResponse](ctx, v, apiconnect.ClusterServiceResumeNodeProcedure, &api.ResumeNodeRequest{Name: name})
	default:
		err = refuse(connect.CodeInvalidArgument, "%.32q is not an action; use drain or resume", action)
	}
	if err != nil {
		return err
	}
	return v.redirect(v.nextPage("/nodes"))
}
