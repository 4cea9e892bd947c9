package client

import (
	"context"
	"errors"
	"os"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

// Master is the master task of an application: a job whose spec has the kind [api.Application].
// Its calls outlast any loss of quorum; only their contexts limit them. Once one is refused with
// [ErrWrongState], the attempt is over and the program should exit.
type Master struct {
	client    *Client
	attemptID string

	mu     sync.Mutex
	cursor uint64
}

// NewMaster is for a program that runs as a master. It finds the cluster and its own attempt in the environment.
func NewMaster() (*Master, error) {
	config, attemptID := ConfigFromEnv(), os.Getenv("JOBTRACKER_ATTEMPT_ID")
	if attemptID == "" || len(config.Servers) == 0 {
		return nil, errors.New("this program does not run as an application's master; submit it with `jobtracker submit --application`")
	}
	c, err := New(config)
	if err != nil {
		return nil, err
	}
	// The node has just heard from the cluster, so silence now is an outage and not a wrong address.
	c.routes.reached.Store(true)
	return &Master{client: c, attemptID: attemptID}, nil
}

// Close drops idle connections. It does not finish the application.
func (m *Master) Close() { m.client.Close() }

var persistent = policy{changes: true, forever: true}

// Register comes before [Master.Allocate]. The request may be nil; its attempt ID is filled in.
func (m *Master) Register(ctx context.Context, request *api.RegisterMasterRequest) (*api.RegisterMasterResponse, error) {
	own := &api.RegisterMasterRequest{AttemptId: m.attemptID, Address: request.GetAddress(), Url: request.GetUrl()}
	return call[api.RegisterMasterResponse](ctx, m.client, persistent, apiconnect.ApplicationServiceRegisterMasterProcedure, own)
}

// Allocate makes the request's changes, and returns the notices that no earlier call has returned. If there are
// none it waits for some, for ten seconds unless the request says otherwise. The attempt ID and the cursor
// are filled in, and calls take turns.
func (m *Master) Allocate(ctx context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	own := &api.AllocateRequest{}
	proto.Merge(own, request)
	own.AttemptId, own.Cursor = m.attemptID, m.cursor
	if own.MaxWait == nil {
		own.MaxWait = durationpb.New(longestPoll)
	}
	p := persistent
	p.extra = longestPoll
	response, err := call[api.AllocateResponse](ctx, m.client, p, apiconnect.ApplicationServiceAllocateProcedure, own)
	if err == nil {
		m.cursor = response.GetCursor()
	}
	return response, err
}

// Finish decides the application's outcome and stops its containers. A master that exits without it has failed.
func (m *Master) Finish(ctx context.Context, request *api.FinishApplicationRequest) error {
	own := &api.FinishApplicationRequest{AttemptId: m.attemptID, State: request.GetState(), Diagnostics: request.GetDiagnostics(), Url: request.GetUrl()}
	_, err := call[api.FinishApplicationResponse](ctx, m.client, persistent, apiconnect.ApplicationServiceFinishApplicationProcedure, own)
	return err
}
