package nm

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"syscall"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/hadoop/yarn/container"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/shuffle"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/model/ids"
)

// Attempt is a master or a container that is about to start.
type Attempt struct {
	ID, User     string
	SubmitMicros int64
	// Launch is its encoded launch context.
	Launch []byte
	// Ticket is a master's credential, and empty for a container.
	Ticket  string
	Account *syscall.Credential
	// TempDir is its own, and is the argument of its process after container.Arg.
	TempDir string
}

// Prepare makes the application's folders, and leaves the params for the attempt's process.
func (n *Node) Prepare(ctx context.Context, attempt Attempt) error {
	native, err := ids.ParseAttempt(attempt.ID)
	if err != nil || n.masters == nil {
		return errors.Join(errors.New("this node does not serve YARN; give the job the constraint yarn, or start the node manager with --yarn-listen"), err)
	}
	id, launch := hadoopio.ContainerFor(native), &yarnpb.ContainerLaunchContext{}
	if err := proto.Unmarshal(attempt.Launch, launch); err != nil {
		return fmt.Errorf("cannot read the launch context: %w", err)
	}
	key, err := shuffleKeyOf(launch)
	if err != nil {
		return err
	}
	_, httpPort, _ := net.SplitHostPort(n.cfg.NodeAddress)
	params := container.Params{Context: attempt.Launch, User: attempt.User, Variables: map[string]string{
		"CONTAINER_ID": id.String(), "NM_HOST": n.host, "NM_PORT": strconv.Itoa(n.port), "NM_HTTP_PORT": httpPort,
		"NM_AUX_SERVICE_" + shuffle.Service: base64.StdEncoding.EncodeToString(n.shuffleMetadata())}}
	if attempt.Ticket != "" {
		params.Variables["APP_SUBMIT_TIME_ENV"] = strconv.FormatInt(attempt.SubmitMicros/1000, 10)
		params.Variables["APPLICATION_WEB_PROXY_BASE"] = "/proxy/" + id.Attempt.Application.String()
		if params.Context, err = withMasterToken(launch, id.Attempt, attempt.Ticket); err != nil {
			return err
		}
	}
	if params.ApplicationDir, err = n.provideApplication(ctx, native.Job.String(), attempt.User, attempt.Account, key); err == nil {
		params.CacheDir, err = n.provideCache(attempt.User, attempt.Account)
	}
	if err != nil {
		return executor.Fault(fmt.Errorf("make the application's folder: %w", err))
	}
	return executor.As(attempt.Account, func() error { return container.WriteParams(attempt.TempDir, params) })
}

// withMasterToken also drops any other master's, which a submission from within a container brings along.
func withMasterToken(launch *yarnpb.ContainerLaunchContext, master hadoopio.AttemptID, ticket string) ([]byte, error) {
	credentials, err := hadoopio.ParseCredentials(launch.Tokens)
	if err != nil {
		return nil, fmt.Errorf("the launch context's tokens: %w", err)
	}
	token := hadoopio.Mint(hadoopio.KindAMRM, "", &yarnpb.AMRMTokenIdentifier{AppAttemptId: master.Proto(), KeyId: new(int32(1))}, []byte(ticket))
	credentials.Tokens = slices.DeleteFunc(credentials.Tokens, func(entry *yarnpb.CredentialsKV) bool { return entry.GetToken().GetKind() == hadoopio.KindAMRM })
	credentials.Tokens = append(credentials.Tokens, &yarnpb.CredentialsKV{Alias: new(hadoopio.KindAMRM), Token: token})
	launch.Tokens = hadoopio.FormatCredentials(credentials)
	return proto.Marshal(launch)
}
