package rpc

import (
	"cmp"
	"context"
	"net/http"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/doctor"
	"example.com/jobtracker/internal/daemon/transport"
	rpcs "example.com/jobtracker/internal/model/api/apiconnect"
	wire "example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/internal/store/staging"
	"example.com/jobtracker/raftnode"
	"example.com/jobtracker/rpc/admission"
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

// New returns a service.
func New(config Config) *Service {
	s := &Service{Config: config, edgeErrors: map[string]func(http.ResponseWriter, error){}}
	s.mux = auth.NewMux(s.guard)
	s.addRoutes()
	return s
}

// Mux answers all that a server's port does, and lists each route with its right.
func (s *Service) Mux() *auth.Mux { return s.mux }

// Mount adds the route of an edge, which speaks a protocol of its own. The service checks the caller's right and admits
// the call as for its own routes, and refuses through writeError. It must be called before the service answers calls.
func (s *Service) Mount(route auth.Route, class admission.Class, handler http.Handler, writeError func(http.ResponseWriter, error)) {
	s.edgeErrors[route.Pattern] = writeError
	s.mux.Handle(route.Pattern, route.Needs, s.admit(class, route.Needs, handler))
}

// stream adds a route whose calls can last, and so must end with their credential.
func (s *Service) stream(pattern string, needs auth.Right, handler http.Handler) {
	if needs == auth.Admin {
		handler = s.audited(handler)
	}
	s.mux.Handle(pattern, needs, s.admit(classOf(pattern, read), needs, s.whileValid(handler)))
}

// addRoutes is the table of all that a server answers, with the right that each needs.
func (s *Service) addRoutes() {
	unary(s, rpcs.JobServiceReserveJobIDProcedure, auth.Submit, change, (*call).reserveJobID)
	unary(s, rpcs.JobServiceSubmitJobProcedure, auth.Submit, change, (*call).submitJob)
	unary(s, rpcs.JobServiceSubmitJobsProcedure, auth.Submit, change, (*call).submitJobs)
	unary(s, rpcs.JobServiceLeaseFileProcedure, auth.Submit, change, (*call).leaseFile)
	unary(s, rpcs.JobServiceKillJobsProcedure, auth.Submit, change, (*call).killJobs)
	unary(s, rpcs.JobServiceUpdateJobProcedure, auth.Submit, change, (*call).updateJob)
	unary(s, rpcs.JobServiceRetryJobProcedure, auth.Submit, change, (*call).retryJob)
	unary(s, rpcs.JobServiceDeleteJobsProcedure, auth.Submit, change, (*call).deleteJobs)
	unary(s, rpcs.JobServiceGetJobProcedure, auth.Read, read, (*call).getJob)
	unary(s, rpcs.JobServiceWaitJobProcedure, auth.Read, read, (*call).waitJob)
	unary(s, rpcs.JobServiceListJobsProcedure, auth.Read, read, (*call).listJobs)
	unary(s, rpcs.JobServiceListTasksProcedure, auth.Read, read, (*call).listTasks)
	unary(s, rpcs.JobServiceExplainJobProcedure, auth.Read, read, (*call).explainJob)
	unary(s, rpcs.JobServiceReadLogProcedure, auth.Read, read, (*call).readLog)
	serverStream(s, rpcs.JobServiceWatchEventsProcedure, auth.Read, (*call).watchEvents)
	s.stream(uploadPattern, auth.Submit, http.HandlerFunc(s.putFile))
	s.stream(archivePattern, auth.Read, http.HandlerFunc(s.serveArchive))

	unary(s, rpcs.ApplicationServiceRegisterMasterProcedure, auth.Master, change, (*call).registerMaster)
	unary(s, rpcs.ApplicationServiceAllocateProcedure, auth.Master, change, (*call).allocate)
	unary(s, rpcs.ApplicationServiceFinishApplicationProcedure, auth.Master, change, (*call).finishApplication)

	unary(s, rpcs.QueueServiceListQueuesProcedure, auth.Read, read, (*call).listQueues)
	unary(s, rpcs.QueueServiceApplyQueuesProcedure, auth.Admin, change, (*call).applyQueues)

	unary(s, rpcs.ClusterServiceGetServerProcedure, auth.Read|auth.Server|auth.Node|auth.Master, local, (*call).getServer)
	unary(s, rpcs.ClusterServiceGetStatusProcedure, auth.Read, read, (*call).getStatus)
	unary(s, rpcs.ClusterServiceListNodesProcedure, auth.Read, read, (*call).listNodes)
	unary(s, rpcs.ClusterServiceDrainNodeProcedure, auth.Admin, change, (*call).drainNode)
	unary(s, rpcs.ClusterServiceResumeNodeProcedure, auth.Admin, change, (*call).resumeNode)
	unary(s, rpcs.ClusterServiceTransferLeadershipProcedure, auth.Admin, local, (*call).transferLeadership)
	unary(s, rpcs.ClusterServiceTakeSnapshotProcedure, auth.Admin, local, (*call).takeSnapshot)
	unary(s, rpcs.ClusterServiceHashStateProcedure, auth.Admin, local, (*call).hashState)

	unary(s, rpcs.OperationsServiceRemoveServerProcedure, auth.Admin, change, (*call).removeServer)
	unary(s, rpcs.OperationsServiceForgetNodeProcedure, auth.Admin, change, (*call).forgetNode)
	unary(s, rpcs.OperationsServiceGetUpgradeProcedure, auth.Read, read, (*call).getUpgrade)
	unary(s, rpcs.OperationsServiceFinalizeUpgradeProcedure, auth.Admin, change, (*call).finalizeUpgrade)
	unary(s, rpcs.OperationsServiceDiagnoseProcedure, auth.Admin, local, (*call).diagnose)
	serverStream(s, rpcs.OperationsServiceBackupProcedure, auth.Admin, (*call).backUp)

	unary(s, rpcs.AccessServiceCreateTokenProcedure, auth.Admin, change, (*call).createToken)
	unary(s, rpcs.AccessServiceListTokensProcedure, auth.Read, read, (*call).listTokens)
	unary(s, rpcs.AccessServiceRevokeTokensProcedure, auth.Read, change, (*call).revokeTokens)
	unary(s, rpcs.AccessServiceGetCallerProcedure, auth.Read, read, (*call).getCaller)
	unary(s, rpcs.AccessServiceGetHadoopTokenProcedure, auth.Read, local, (*call).getHadoopToken)
	unary(s, rpcs.AccessServiceEndSessionsProcedure, auth.Read, change, (*call).endSessions)
	unary(s, rpcs.AccessServiceRevokeNodeProcedure, auth.Admin, change, (*call).revokeNode)

	unary(s, wire.EnrolmentServiceEnrolProcedure, auth.Enrol|auth.Node, change, (*call).enrol)
	unary(s, wire.EnrolmentServiceGetKeysProcedure, auth.Node, local, (*call).getKeys)
	unary(s, wire.LedgerServiceListWinnersProcedure, auth.Node, read, (*call).listWinners)
	unary(s, wire.LedgerServiceReportUnreadableProcedure, auth.Node, read, (*call).reportUnreadable)
	s.mux.Handle(wire.LedgerServiceSessionProcedure, auth.Node, transport.AllowSilence(withController(connect.NewBidiStreamHandler(wire.LedgerServiceSessionProcedure, s.serveNode, limits(maxNodeMessageBytes)))))
	s.mux.Handle("GET "+stagedPath+"{sha256}", auth.Node, http.HandlerFunc(s.getFile))

	s.mux.Handle(raftnode.PathPrefix, auth.Server, s.Raft.Handler())
	s.mux.Handle(staging.PathPrefix, auth.Server, s.Files.Handler())
	s.mux.Handle(doctor.PathPrefix, auth.Server, s.Checkup)

	reflector := grpcreflect.NewStaticReflector(rpcs.JobServiceName, rpcs.ApplicationServiceName, rpcs.QueueServiceName, rpcs.ClusterServiceName, rpcs.AccessServiceName, rpcs.OperationsServiceName)
	path, handler := grpcreflect.NewHandlerV1(reflector, limits(maxRequestBytes))
	s.stream(path, auth.Read, transport.AllowSilence(handler))
	path, handler = grpcreflect.NewHandlerV1Alpha(reflector, limits(maxRequestBytes))
	s.stream(path, auth.Read, transport.AllowSilence(handler))
	s.mux.Handle("GET /metrics", auth.Read, s.Metrics)
	s.stream("GET /metrics/nodes/{name}", auth.Read, http.HandlerFunc(s.serveNodeMetrics))

	path, handler = grpchealth.NewHandler(health{s}, limits(maxRequestBytes))
	s.mux.Handle(path, auth.Open, oneMessage(handler))
	s.mux.Handle("GET /healthz", auth.Open, http.HandlerFunc(s.serveLiveness))
	s.mux.Handle("GET /readyz", auth.Open, http.HandlerFunc(s.serveReadiness))
}

func unary[Req, Res any](s *Service, procedure string, needs auth.Right, m mode, answer func(*call, context.Context, *Req) (*Res, error)) {
	listing := classOf(procedure, m) == admission.List
	handle := func(c *call, ctx context.Context, request *Req) (*Res, error) {
		if listing {
			if err := takeTurn(ctx); err != nil {
				return nil, err
			}
		}
		response, err := answer(c, ctx, request)
		if m == change || needs == auth.Admin || err != nil && classify(err).detail.Reason == api.Error_DENIED {
			c.auditCall(procedure, request, response, err)
		} else if err == nil {
			err = c.stillValid(c.principal) // It may have waited for news.
		}
		return response, err
	}
	handler := oneMessage(connect.NewUnaryHandler(procedure, func(ctx context.Context, request *connect.Request[decoded[Req]]) (*connect.Response[Res], error) {
		c, err := s.newCall(ctx, request.Header())
		if err = cmp.Or(err, request.Msg.err); err != nil {
			return nil, toWire(err)
		}
		message, leaderAddress, err := serve(ctx, c, procedure, m, &request.Msg.message, handle)
		if err == nil && m == read {
			err = countReply(ctx, any(message).(proto.Message))
		}
		if err != nil {
			return nil, toWire(err)
		}
		response := connect.NewResponse(message)
		if leaderAddress != "" {
			response.Header().Set(api.HeaderLeader, leaderAddress)
		}
		return response, nil
	}, limits(maxRequestBytes), codecs(m)))
	s.mux.Handle(procedure, needs, s.admit(classOf(procedure, m), needs, handler))
}

// serverStream adds a method that answers one request with many messages.
func serverStream[Req, Res any](s *Service, procedure string, needs auth.Right, answer func(*call, context.Context, *Req, *connect.ServerStream[Res]) error) {
	s.stream(procedure, needs, withController(oneMessage(connect.NewServerStreamHandler(procedure, func(ctx context.Context, request *connect.Request[decoded[Req]], stream *connect.ServerStream[Res]) error {
		c, err := s.newCall(ctx, request.Header())
		if err = cmp.Or(err, request.Msg.err); err == nil {
			err = answer(c, ctx, &request.Msg.message, stream)
		}
		if err != nil {
			return toWire(err)
		}
		return nil
	}, limits(maxRequestBytes), codecs(read)))))
}

func serve[Req, Res any](ctx context.Context, c *call, procedure string, m mode, request *Req,
	handle func(*call, context.Context, *Req) (*Res, error)) (response *Res, leaderAddress string, err error) {
	if stale, ok := any(request).(interface{ GetStale() bool }); m == local || ok && stale.GetStale() {
		c.term = c.Leadership.Term()
		response, err = handle(c, ctx, request)
		return response, "", err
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

// refuse is writeError for a route that may be an edge's.
func (s *Service) refuse(w http.ResponseWriter, r *http.Request, err error) {
	if write := s.edgeErrors[r.Pattern]; write != nil {
		write(w, toWire(err))
	} else {
		writeError(w, r, err)
	}
}
