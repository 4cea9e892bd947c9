package rpc

import (
	"context"
	"net/http"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	rpcs "example.com/jobtracker/api/apiconnect"
	"example.com/jobtracker/internal/units"
	wire "example.com/jobtracker/internal/wirepb/wirepbconnect"
)

const (
	maxRequestBytes = 4 << 20
	// maxNodeMessageBytes is for a node's stream, whose messages carry many reports.
	maxNodeMessageBytes = 64 << 20
	// stagedPath, followed by a SHA-256, is where node managers fetch jobs' files.
	stagedPath = "/internal/staged/"
)

// mode is how a method is served.
type mode int

const (
	// local is answered by the server that is asked.
	local mode = iota
	// read is answered by the leader once it has confirmed that it leads, unless the request says stale.
	read
	// change is answered by the leader, from the log.
	change
)

// New returns a service, whose Register must be called once.
func New(config Config) *Service { return &Service{Config: config} }

// Register adds every route to mux.
func (s *Service) Register(mux *http.ServeMux) {
	s.mux = mux
	unary(s, rpcs.JobServiceReserveJobIDProcedure, change, (*call).reserveJobID)
	unary(s, rpcs.JobServiceSubmitJobProcedure, change, (*call).submitJob)
	unary(s, rpcs.JobServiceSubmitJobsProcedure, change, (*call).submitJobs)
	unary(s, rpcs.JobServiceLeaseFileProcedure, change, (*call).leaseFile)
	unary(s, rpcs.JobServiceKillJobsProcedure, change, (*call).killJobs)
	unary(s, rpcs.JobServiceUpdateJobProcedure, change, (*call).updateJob)
	unary(s, rpcs.JobServiceRetryJobProcedure, change, (*call).retryJob)
	unary(s, rpcs.JobServiceGetJobProcedure, read, (*call).getJob)
	unary(s, rpcs.JobServiceWaitJobProcedure, read, (*call).waitJob)
	unary(s, rpcs.JobServiceListJobsProcedure, read, (*call).listJobs)
	unary(s, rpcs.JobServiceListTasksProcedure, read, (*call).listTasks)
	unary(s, rpcs.JobServiceExplainJobProcedure, read, (*call).explainJob)
	unary(s, rpcs.JobServiceReadLogProcedure, read, (*call).readLog)
	mux.Handle(rpcs.JobServiceWatchEventsProcedure, connect.NewServerStreamHandler(rpcs.JobServiceWatchEventsProcedure, s.watchEvents, limits(maxRequestBytes)))
	mux.HandleFunc("PUT "+api.FilesPath+"{sha256}", s.putFile)

	unary(s, rpcs.QueueServiceListQueuesProcedure, read, (*call).listQueues)
	unary(s, rpcs.QueueServiceApplyQueuesProcedure, change, (*call).applyQueues)

	unary(s, rpcs.ClusterServiceGetServerProcedure, local, (*call).getServer)
	unary(s, rpcs.ClusterServiceGetStatusProcedure, read, (*call).getStatus)
	unary(s, rpcs.ClusterServiceListNodesProcedure, read, (*call).listNodes)
	unary(s, rpcs.ClusterServiceDrainNodeProcedure, change, (*call).drainNode)
	unary(s, rpcs.ClusterServiceResumeNodeProcedure, change, (*call).resumeNode)
	unary(s, rpcs.ClusterServiceTransferLeadershipProcedure, local, (*call).transferLeadership)
	unary(s, rpcs.ClusterServiceTakeSnapshotProcedure, local, (*call).takeSnapshot)
	unary(s, rpcs.ClusterServiceHashStateProcedure, local, (*call).hashState)

	unary(s, rpcs.OperationsServiceRemoveServerProcedure, change, (*call).removeServer)
	unary(s, rpcs.OperationsServiceForgetNodeProcedure, change, (*call).forgetNode)
	unary(s, rpcs.OperationsServiceGetUpgradeProcedure, read, (*call).getUpgrade)
	unary(s, rpcs.OperationsServiceFinalizeUpgradeProcedure, change, (*call).finalizeUpgrade)
	unary(s, rpcs.OperationsServiceDiagnoseProcedure, local, (*call).diagnose)
	mux.Handle(rpcs.OperationsServiceBackupProcedure, withController(connect.NewServerStreamHandler(rpcs.OperationsServiceBackupProcedure, s.serveBackup, limits(maxRequestBytes))))

	unary(s, wire.LedgerServiceListWinnersProcedure, read, (*call).listWinners)
	unary(s, wire.LedgerServiceReportUnreadableProcedure, read, (*call).reportUnreadable)
	mux.Handle(wire.LedgerServiceSessionProcedure, withController(connect.NewBidiStreamHandler(wire.LedgerServiceSessionProcedure, s.serveNode, limits(maxNodeMessageBytes))))
	mux.HandleFunc("GET "+stagedPath+"{sha256}", s.getFile)

	reflector := grpcreflect.NewStaticReflector(rpcs.JobServiceName, rpcs.QueueServiceName, rpcs.ClusterServiceName, rpcs.OperationsServiceName)
	mux.Handle(grpcreflect.NewHandlerV1(reflector, limits(maxRequestBytes)))
	mux.Handle(grpcreflect.NewHandlerV1Alpha(reflector, limits(maxRequestBytes)))
	mux.Handle(grpchealth.NewHandler(health{s}, limits(maxRequestBytes)))
	mux.HandleFunc("GET /healthz", s.serveLiveness)
	mux.HandleFunc("GET /readyz", s.serveReadiness)
}

// limits bounds a message, and spares small replies the cost of gzip.
func limits(maxBytes int) connect.HandlerOption {
	return connect.WithHandlerOptions(connect.WithReadMaxBytes(maxBytes), connect.WithCompressMinBytes(256<<10))
}

func unary[Req, Res any](s *Service, procedure string, m mode, handle func(*call, context.Context, *Req) (*Res, error)) {
	options := []connect.HandlerOption{limits(maxRequestBytes)}
	if m == change {
		options = append(options, connect.WithCodec(strictJSON{"json"}), connect.WithCodec(strictJSON{"json; charset=utf-8"}))
	}
	handler := connect.NewUnaryHandler(procedure, func(ctx context.Context, request *connect.Request[Req]) (*connect.Response[Res], error) {
		c, err := s.newCall(request.Header())
		if err != nil {
			return nil, toWire(err)
		}
		message, leaderAddress, err := serve(ctx, c, procedure, m, request.Msg, handle)
		if err != nil {
			return nil, toWire(err)
		}
		response := connect.NewResponse(message)
		if leaderAddress != "" {
			response.Header().Set(api.HeaderLeader, leaderAddress)
		}
		return response, nil
	}, options...)
	s.mux.HandleFunc(procedure, func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength > maxRequestBytes {
			writeError(w, r, fail(api.Error_TOO_LARGE, "the request has %s, and the limit is %s (%s for one job's spec); ship large data as files",
				units.Bytes(r.ContentLength), units.Bytes(maxRequestBytes), units.Bytes(maxSpecBytes)))
			return
		}
		handler.ServeHTTP(w, r)
	})
}

func serve[Req, Res any](ctx context.Context, c *call, procedure string, m mode, request *Req,
	handle func(*call, context.Context, *Req) (*Res, error)) (response *Res, leaderAddress string, err error) {
	if stale, ok := any(request).(interface{ GetStale() bool }); m == local || ok && stale.GetStale() {
		c.term = c.Office.Term()
		response, err = handle(c, ctx, request)
		return response, "", err
	}
	if m == change {
		if err := refuseUnknownFields(any(request).(proto.Message).ProtoReflect()); err != nil {
			return nil, "", err
		}
	}
	leaderAddress, err = c.atLeader(ctx, errand{
		changes: m == change,
		here: func(ctx context.Context) (err error) {
			if m == read {
				if err := c.Raft.Barrier(ctx); err != nil {
					return err
				}
			}
			response, err = handle(c, ctx, request)
			return err
		},
		there: func(ctx context.Context, address string) (err error) {
			response, err = callServer[Res](ctx, c, address, procedure, request)
			return err
		},
	})
	return response, leaderAddress, err
}

// writeError answers outside a Connect handler, in the protocol of the request or else as JSON.
func writeError(w http.ResponseWriter, r *http.Request, err error) {
	_ = connect.NewErrorWriter().Write(w, r, toWire(err)) // The caller has gone.
}
