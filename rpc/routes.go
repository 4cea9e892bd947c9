package rpc

import (
	"net/http"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/doctor"
	"example.com/jobtracker/internal/daemon/transport"
	rpcs "example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/model/wirepb"
	wire "example.com/jobtracker/internal/model/wirepb/wirepbconnect"
	"example.com/jobtracker/internal/store"
	"example.com/jobtracker/internal/store/replica"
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

// addRoutes is the table of all that a server answers: the right that each route needs, where it is answered, which
// room it takes, and its handler. Package server mounts the web pages and YARN's REST API on the same mux.
func (s *Service) addRoutes() {
	unary(s, rpcs.JobServiceReserveJobIDProcedure, auth.Submit, change, admission.Change, (*call).reserveJobID)
	unary(s, rpcs.JobServiceSubmitJobProcedure, auth.Submit, change, admission.Change, (*call).submitJob)
	unary(s, rpcs.JobServiceSubmitJobsProcedure, auth.Submit, change, admission.Change, (*call).submitJobs)
	unary(s, rpcs.JobServiceLeaseFileProcedure, auth.Submit, change, admission.Change, (*call).leaseFile)
	unary(s, rpcs.JobServiceKillJobsProcedure, auth.Submit, change, admission.Control, (*call).killJobs)
	unary(s, rpcs.JobServiceUpdateJobProcedure, auth.Submit, change, admission.Change, (*call).updateJob)
	unary(s, rpcs.JobServiceRetryJobProcedure, auth.Submit, change, admission.Change, (*call).retryJob)
	unary(s, rpcs.JobServiceDeleteJobsProcedure, auth.Submit, change, admission.Control, (*call).deleteJobs)
	unary(s, rpcs.JobServiceGetJobProcedure, auth.Read, read, admission.Read, (*call).getJob)
	unary(s, rpcs.JobServiceWaitJobProcedure, auth.Read, read, admission.Poll, (*call).waitJob)
	unary(s, rpcs.JobServiceListJobsProcedure, auth.Read, read, admission.List, (*call).listJobs)
	unary(s, rpcs.JobServiceListTasksProcedure, auth.Read, read, admission.List, (*call).listTasks)
	unary(s, rpcs.JobServiceExplainJobProcedure, auth.Read, read, admission.List, (*call).explainJob)
	unary(s, rpcs.JobServiceReadLogProcedure, auth.Read, read, admission.Poll, (*call).readLog)
	unary(s, rpcs.JobServiceSearchLogsProcedure, auth.Read, read, admission.Poll, (*call).searchLogs)
	serverStream(s, rpcs.JobServiceWatchEventsProcedure, auth.Read, admission.Watch, (*call).watchEvents)
	s.stream("PUT "+api.FilesPath+"{sha256}", auth.Submit, admission.Upload, http.HandlerFunc(s.putFile))
	s.stream("GET /v1/archive/{job}/{file...}", auth.Read, admission.Watch, http.HandlerFunc(s.serveArchive))

	unary(s, rpcs.ResultServiceListResultsProcedure, auth.Read, read, admission.Poll, (*call).listResults)
	unary(s, rpcs.ResultServiceReadResultsProcedure, auth.Read, read, admission.Poll, (*call).readResults)
	s.stream("GET /v1/results/{job}/{index}/{path...}", auth.Read, admission.Watch, http.HandlerFunc(s.serveResult))

	// Renewals are subject to no rate, or a user's other calls could close their pipes.
	unary(s, rpcs.PipeServiceRenewPipeProcedure, auth.Submit, read, admission.Status, (*call).renewPipe)
	unary(s, rpcs.PipeServiceKeepPipeOpenProcedure, auth.Submit, local, admission.Poll, (*call).keepPipeOpen)
	unary(s, rpcs.PipeServiceWriteInputProcedure, auth.Submit, read, admission.Poll, (*call).writeInput)

	unary(s, rpcs.ScheduleServiceGetScheduleProcedure, auth.Read, read, admission.Read, (*call).getSchedule)
	unary(s, rpcs.ScheduleServiceListSchedulesProcedure, auth.Read, read, admission.List, (*call).listSchedules)
	unary(s, rpcs.ScheduleServiceListSlotsProcedure, auth.Read, read, admission.List, (*call).listSlots)
	unary(s, rpcs.ScheduleServicePutScheduleProcedure, auth.Submit, change, admission.Change, ownTokenOnly((*call).putSchedule))
	unary(s, rpcs.ScheduleServicePauseScheduleProcedure, auth.Submit, change, admission.Control, ownTokenOnly((*call).pauseSchedule))
	unary(s, rpcs.ScheduleServiceResumeScheduleProcedure, auth.Submit, change, admission.Change, ownTokenOnly((*call).resumeSchedule))
	unary(s, rpcs.ScheduleServiceRunScheduleProcedure, auth.Submit, change, admission.Change, ownTokenOnly((*call).runSchedule))
	unary(s, rpcs.ScheduleServiceBackfillScheduleProcedure, auth.Submit, change, admission.Change, ownTokenOnly((*call).backfillSchedule))
	unary(s, rpcs.ScheduleServiceDeleteScheduleProcedure, auth.Submit, change, admission.Control, ownTokenOnly((*call).deleteSchedule))
	unary(s, rpcs.ScheduleServiceTransferScheduleProcedure, auth.Admin, change, admission.Change, ownTokenOnly((*call).transferSchedule))

	unary(s, rpcs.UsageServiceGetUsageProcedure, auth.Read, read, admission.List, (*call).getUsage)

	unary(s, rpcs.ApplicationServiceRegisterMasterProcedure, auth.Master, change, admission.Change, (*call).registerMaster)
	unary(s, rpcs.ApplicationServiceAllocateProcedure, auth.Master, change, admission.Poll, (*call).allocate)
	unary(s, rpcs.ApplicationServiceFinishApplicationProcedure, auth.Master, change, admission.Change, (*call).finishApplication)

	unary(s, rpcs.QueueServiceListQueuesProcedure, auth.Read, read, admission.List, (*call).listQueues)
	unary(s, rpcs.QueueServiceApplyQueuesProcedure, auth.Admin, change, admission.Control, (*call).applyQueues)

	unary(s, rpcs.ClusterServiceGetServerProcedure, auth.Read|auth.Server|auth.Node|auth.Master, local, unlimited, (*call).getServer)
	unary(s, rpcs.ClusterServiceGetStatusProcedure, auth.Read, read, admission.Status, (*call).getStatus)
	unary(s, rpcs.ClusterServiceListNodesProcedure, auth.Read, read, admission.List, (*call).listNodes)
	unary(s, rpcs.ClusterServiceDrainNodeProcedure, auth.Admin, change, admission.Control, (*call).drainNode)
	unary(s, rpcs.ClusterServiceResumeNodeProcedure, auth.Admin, change, admission.Change, (*call).resumeNode)
	unary(s, rpcs.ClusterServiceTransferLeadershipProcedure, auth.Admin, local, admission.Control, (*call).transferLeadership)
	unary(s, rpcs.ClusterServiceTakeSnapshotProcedure, auth.Admin, local, admission.Bulk, (*call).takeSnapshot)
	unary(s, rpcs.ClusterServiceHashStateProcedure, auth.Admin, local, admission.Bulk, (*call).hashState)

	unary(s, rpcs.OperationsServiceRemoveServerProcedure, auth.Admin, change, admission.Change, (*call).removeServer)
	unary(s, rpcs.OperationsServiceForgetNodeProcedure, auth.Admin, change, admission.Change, (*call).forgetNode)
	unary(s, rpcs.OperationsServiceGetUpgradeProcedure, auth.Read, read, admission.Read, (*call).getUpgrade)
	unary(s, rpcs.OperationsServiceFinalizeUpgradeProcedure, auth.Admin, change, admission.Change, (*call).finalizeUpgrade)
	unary(s, rpcs.OperationsServiceDiagnoseProcedure, auth.Admin, local, admission.Bulk, (*call).diagnose)
	serverStream(s, rpcs.OperationsServiceBackupProcedure, auth.Admin, admission.Bulk, (*call).backUp)

	unary(s, rpcs.AccessServiceCreateTokenProcedure, auth.Admin, change, admission.Change, secureOnly((*call).createToken))
	unary(s, rpcs.AccessServiceListTokensProcedure, auth.Read, read, admission.Read, secureOnly((*call).listTokens))
	unary(s, rpcs.AccessServiceRevokeTokensProcedure, auth.Read, change, admission.Control, secureOnly((*call).revokeTokens))
	unary(s, rpcs.AccessServiceGetCallerProcedure, auth.Read, read, admission.Read, secureOnly((*call).getCaller))
	unary(s, rpcs.AccessServiceGetHadoopTokenProcedure, auth.Read, local, admission.Read, secureOnly((*call).getHadoopToken))
	unary(s, rpcs.AccessServiceEndSessionsProcedure, auth.Read, change, admission.Change, secureOnly((*call).endSessions))
	unary(s, rpcs.AccessServiceRevokeNodeProcedure, auth.Admin, change, admission.Change, secureOnly((*call).revokeNode))

	unary(s, wire.EnrolmentServiceEnrolProcedure, auth.Enrol|auth.Node, change, unlimited, secureOnly((*call).enrol))
	unary(s, wire.EnrolmentServiceGetKeysProcedure, auth.Node, local, unlimited, secureOnly((*call).getKeys))
	unary(s, wire.LedgerServiceListWinnersProcedure, auth.Node, read, unlimited, (*call).listWinners)
	unary(s, wire.LedgerServiceReportUnreadableProcedure, auth.Node, read, unlimited, (*call).reportUnreadable)
	unary(s, wire.LedgerServiceReadInputProcedure, auth.Node, read, unlimited, (*call).readInput)
	unary(s, wire.LedgerServiceListOutputsProcedure, auth.Node, read, unlimited, (*call).listOutputs)
	unary(s, wire.LedgerServiceReadOutputsProcedure, auth.Node, read, unlimited, (*call).readOutputs)
	s.mux.Handle(wire.LedgerServiceSessionProcedure, auth.Node, transport.AllowSilence(connect.NewBidiStreamHandler(wire.LedgerServiceSessionProcedure, s.serveNode, limits(maxNodeMessageBytes))))
	s.mux.Handle("GET "+stagedPath+"{sha256}", auth.Node, http.HandlerFunc(s.getFile))

	s.mux.Handle("POST "+wirepb.UploadPath, auth.Node, http.HandlerFunc(s.receiveUpload))
	s.mux.Handle(raftnode.PathPrefix, auth.Server, s.Raft.Handler())
	s.mux.Handle(replica.PathPrefix, auth.Server, s.Store.Files.Handler())
	s.mux.Handle(replica.GrowingPrefix, auth.Server, s.Store.Growing.Handler())
	s.mux.Handle("POST "+store.KeepPath, auth.Server, s.Store.KeepHandler())
	s.mux.Handle(doctor.PathPrefix, auth.Server, s.Checkup)

	reflector := grpcreflect.NewStaticReflector(rpcs.JobServiceName, rpcs.ResultServiceName, rpcs.PipeServiceName, rpcs.ScheduleServiceName, rpcs.UsageServiceName, rpcs.ApplicationServiceName, rpcs.QueueServiceName, rpcs.ClusterServiceName, rpcs.AccessServiceName, rpcs.OperationsServiceName)
	path, handler := grpcreflect.NewHandlerV1(reflector, limits(maxRequestBytes))
	s.stream(path, auth.Read, admission.Read, transport.AllowSilence(handler))
	path, handler = grpcreflect.NewHandlerV1Alpha(reflector, limits(maxRequestBytes))
	s.stream(path, auth.Read, admission.Read, transport.AllowSilence(handler))
	s.mux.Handle("GET /metrics", auth.Read, s.Metrics)
	s.stream("GET /metrics/nodes/{name}", auth.Read, admission.Read, http.HandlerFunc(s.serveNodeMetrics))

	path, handler = grpchealth.NewHandler(health{s}, limits(maxRequestBytes))
	s.mux.Handle(path, auth.Open, oneMessage(handler))
	s.mux.Handle("GET /healthz", auth.Open, http.HandlerFunc(s.serveLiveness))
	s.mux.Handle("GET /readyz", auth.Open, http.HandlerFunc(s.serveReadiness))
}
