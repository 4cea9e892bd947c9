package rpc

import (
	"context"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/control/leader"
	"example.com/jobtracker/internal/model/statepb"
)

// Reader lets the archiver read jobs as a caller would.
type Reader struct{ call *call }

// Reader returns a reader for one term.
func (s *Service) Reader(term *leader.Term) Reader {
	return Reader{&call{Service: s, caller: &statepb.Caller{Admin: true}, term: term}}
}

// GetJob is JobService.GetJob.
func (r Reader) GetJob(ctx context.Context, request *api.GetJobRequest) (*api.GetJobResponse, error) {
	return asCallerSees(r.call.getJob(ctx, request))
}

// ListTasks is JobService.ListTasks.
func (r Reader) ListTasks(ctx context.Context, request *api.ListTasksRequest) (*api.ListTasksResponse, error) {
	return asCallerSees(r.call.listTasks(ctx, request))
}

// ReadLog is JobService.ReadLog.
func (r Reader) ReadLog(ctx context.Context, request *api.ReadLogRequest) (*api.ReadLogResponse, error) {
	return asCallerSees(r.call.readLog(ctx, request))
}

// Connected reports whether the leader has a stream from the node with this name.
func (r Reader) Connected(name string) bool {
	node := r.call.Machine.View().NodeNamed(name)
	return node != nil && r.call.term.Connected(node.Info.Id)
}

func asCallerSees[Res any](response *Res, err error) (*Res, error) {
	if err != nil {
		return nil, toWire(err)
	}
	return response, nil
}
