// Package rm answers as YARN's ResourceManager. It only translates: each call becomes calls of the server's own
// API, so any server can answer, and nothing here is lost in a failover.
package rm

import (
	"context"
	"log/slog"
	"net/http"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/daemon/inprocess"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
	"example.com/jobtracker/internal/model/ids"
)

// Config is what the listener for Hadoop RPC needs.
type Config struct {
	API http.Handler
	// Sealer is nil under --insecure.
	Sealer *auth.Sealer
	// TrustUsers takes a caller's word for its name, although the cluster has tokens.
	TrustUsers bool
	// OwnerOf returns the user of a job, or "" if it is unknown.
	OwnerOf func(ids.Job) string
	Log     *slog.Logger
}

// Client is one caller of the client protocol, whose methods it has. The REST API is made of them too.
type Client struct{ inprocess.Caller }

// NewServer returns a server for the client, application master and HA protocols, on one port.
func NewServer(config Config) *ipc.Server {
	return ipc.NewServer(ipc.Config{
		Handler: Methods(config).Handle, Password: config.password, UserOf: config.userOf, AllowSimple: config.Sealer == nil || config.TrustUsers, Log: config.Log,
		TokenAdvice: "run `jobtracker yarn config`, and set HADOOP_TOKEN_FILE_LOCATION as it says",
	})
}

// Methods is the table of all that such a server answers.
func Methods(config Config) *ipc.Mux {
	var mux ipc.Mux
	forClient(&mux, config, ipc.ClientProtocol, "getNewApplication", Client.GetNewApplication)
	forClient(&mux, config, ipc.ClientProtocol, "submitApplication", Client.SubmitApplication)
	forClient(&mux, config, ipc.ClientProtocol, "getApplicationReport", Client.GetApplicationReport)
	forClient(&mux, config, ipc.ClientProtocol, "getApplications", Client.GetApplications)
	forClient(&mux, config, ipc.ClientProtocol, "forceKillApplication", Client.ForceKillApplication)
	forClient(&mux, config, ipc.ClientProtocol, "moveApplicationAcrossQueues", Client.MoveApplicationAcrossQueues)
	forClient(&mux, config, ipc.ClientProtocol, "updateApplicationPriority", Client.UpdateApplicationPriority)
	forClient(&mux, config, ipc.ClientProtocol, "getApplicationAttemptReport", Client.GetApplicationAttemptReport)
	forClient(&mux, config, ipc.ClientProtocol, "getApplicationAttempts", Client.GetApplicationAttempts)
	forClient(&mux, config, ipc.ClientProtocol, "getContainerReport", Client.GetContainerReport)
	forClient(&mux, config, ipc.ClientProtocol, "getContainers", Client.GetContainers)
	forClient(&mux, config, ipc.ClientProtocol, "getClusterMetrics", Client.GetClusterMetrics)
	forClient(&mux, config, ipc.ClientProtocol, "getClusterNodes", Client.GetClusterNodes)
	forClient(&mux, config, ipc.ClientProtocol, "getClusterNodeLabels", Client.GetClusterNodeLabels)
	forClient(&mux, config, ipc.ClientProtocol, "getResourceTypeInfo", Client.GetResourceTypeInfo)
	forClient(&mux, config, ipc.ClientProtocol, "getQueueInfo", Client.GetQueueInfo)
	forClient(&mux, config, ipc.ClientProtocol, "getQueueUserAcls", Client.GetQueueUserAcls)
	forClient(&mux, config, ipc.HAProtocol, "getServiceStatus", Client.GetServiceStatus)

	forMaster(&mux, config, "registerApplicationMaster", master.register)
	forMaster(&mux, config, "allocate", master.allocate)
	forMaster(&mux, config, "finishApplicationMaster", master.finish)
	return &mux
}

func forClient[M any, In ipc.Message[M], Out proto.Message](mux *ipc.Mux, config Config, protocol, method string, answer func(Client, context.Context, In) (Out, error)) {
	ipc.Register(mux, protocol, method, func(ctx context.Context, caller ipc.Caller, request In) (response Out, err error) {
		client, err := config.client(caller)
		if err != nil {
			return response, err
		}
		response, err = answer(client, ctx, request)
		return response, Exception(err)
	})
}

func forMaster[M any, In ipc.Message[M], Out proto.Message](mux *ipc.Mux, config Config, method string, answer func(master, context.Context, In) (Out, error)) {
	ipc.Register(mux, ipc.MasterProtocol, method, func(ctx context.Context, caller ipc.Caller, request In) (response Out, err error) {
		m, err := config.master(caller)
		if err != nil {
			return response, err
		}
		response, err = answer(m, ctx, request)
		return response, masterException(err)
	})
}
