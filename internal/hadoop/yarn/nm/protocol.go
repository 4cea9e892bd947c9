package nm

import (
	"context"
	"crypto/hmac"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/ipc"
	"example.com/jobtracker/internal/hadoop/yarn/shuffle"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

const (
	// orderWait is how far a master may be ahead of the leader's order. It covers an election.
	orderWait = 10 * time.Second
	// stopGrace is Hadoop's.
	stopGrace            = 250 * time.Millisecond
	maxContainersPerCall = 10_000

	invalidService ipc.Class = "org.apache.hadoop.yarn.exceptions.InvalidAuxServiceException"
)

func (n *Node) methods() *ipc.Mux {
	mux := &ipc.Mux{}
	ipc.Register(mux, ipc.ContainerProtocol, "startContainers", n.startContainers)
	ipc.Register(mux, ipc.ContainerProtocol, "stopContainers", n.stopContainers)
	ipc.Register(mux, ipc.ContainerProtocol, "getContainerStatuses", n.getContainerStatuses)
	return mux
}

func (n *Node) secret(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, orderWait)
	defer cancel()
	secret, err := n.cfg.Host.Secret(ctx)
	if err != nil {
		return nil, ipc.Errorf(ipc.Retriable, "node %s has not reached the leader since it started", n.Address())
	}
	return secret, nil
}

// masterOf reads an NMToken. A container token, which has the same key, names no master when it is read as one.
func masterOf(identifier []byte) (hadoopio.AttemptID, error) {
	var token yarnpb.NMTokenIdentifier
	if proto.Unmarshal(identifier, &token) != nil || token.GetAppAttemptId().GetAttemptId() < 1 {
		return hadoopio.AttemptID{}, errors.New("the token is not an NMToken")
	}
	return hadoopio.AttemptOf(token.AppAttemptId), nil
}

func (n *Node) password(ctx context.Context, identifier []byte) ([]byte, error) {
	if _, err := masterOf(identifier); err != nil {
		return nil, err
	}
	secret, err := n.secret(ctx)
	if err != nil {
		return nil, err
	}
	return hadoopio.Password(identifier, secret), nil
}

func (n *Node) userOf(identifier []byte) string {
	master, _ := masterOf(identifier) // It has been proved.
	return n.shuffleJob(master.Application.Job().String()).User
}

// batch is one call, in which each container succeeds or fails by itself.
type batch struct {
	node      *Node
	master    hadoopio.AttemptID
	deadline  time.Time
	succeeded []*yarnpb.ContainerId
	failed    []*yarnpb.ContainerExceptionMap
}

func (n *Node) newBatch(caller ipc.Caller, size int) (*batch, error) {
	if size > maxContainersPerCall {
		return nil, fmt.Errorf("the call names %d containers, and the limit is %d", size, maxContainersPerCall)
	}
	master, err := masterOf(caller.Identifier)
	return &batch{node: n, master: master, deadline: time.Now().Add(orderWait)}, err
}

// do calls work with a container's attempt, if that is here and is the caller's.
func (b *batch) do(ctx context.Context, id *yarnpb.ContainerId, work func(attemptID string) error) {
	ctx, cancel := context.WithDeadline(ctx, b.deadline)
	defer cancel()
	container := hadoopio.ContainerOf(id)
	var err error
	switch attempt := container.Native(); {
	case container.Attempt.Application != b.master.Application || container.Attempt.Number > b.master.Number:
		err = fmt.Errorf("it does not belong to %s", b.master)
	case attempt == container.Attempt.Native():
		err = errors.New("it is a master's own, which only the ResourceManager controls")
	case !b.node.cfg.Host.AwaitContainer(ctx, attempt.String()):
		// Hadoop's client knows this case by these words.
		err = fmt.Errorf("it is not handled by this NodeManager (%s)", b.node.Address())
	default:
		err = work(attempt.String())
	}
	if err == nil {
		b.succeeded = append(b.succeeded, id)
		return
	}
	b.failed = append(b.failed, &yarnpb.ContainerExceptionMap{ContainerId: container.Proto(),
		Exception: &yarnpb.SerializedException{Message: new(fmt.Sprintf("%s: %v", container, err)), ClassName: new(string(ipc.ClassOf(err)))}})
}

func (n *Node) shuffleMetadata() []byte {
	return binary.BigEndian.AppendUint32(nil, uint32(n.shufflePort))
}

func (n *Node) startContainers(ctx context.Context, caller ipc.Caller, request *yarnpb.StartContainersRequest) (*yarnpb.StartContainersResponse, error) {
	b, err := n.newBatch(caller, len(request.StartContainerRequest))
	if err != nil {
		return nil, err
	}
	secret, err := n.secret(ctx)
	if err != nil {
		return nil, err
	}
	for _, start := range request.StartContainerRequest {
		token, grant := start.ContainerToken, &yarnpb.ContainerTokenIdentifier{}
		if !hmac.Equal(token.GetPassword(), hadoopio.Password(token.GetIdentifier(), secret)) || proto.Unmarshal(token.GetIdentifier(), grant) != nil {
			return nil, ipc.Errorf(ipc.InvalidToken, "a container's token was not issued for node %s", n.Address())
		}
		b.do(ctx, grant.ContainerId, func(attemptID string) error {
			if _, err := shuffleKeyOf(start.ContainerLaunchContext); err != nil {
				return err
			}
			launch, err := proto.Marshal(start.ContainerLaunchContext)
			if err != nil {
				return err
			}
			return n.cfg.Host.StartContainer(attemptID, launch)
		})
	}
	return &yarnpb.StartContainersResponse{SucceededRequests: b.succeeded, FailedRequests: b.failed,
		ServicesMetaData: []*yarnpb.StringBytesMap{{Key: new(shuffle.Service), Value: n.shuffleMetadata()}}}, nil
}

// shuffleKeyOf gives nil for a container that asks for no service.
func shuffleKeyOf(launch *yarnpb.ContainerLaunchContext) (key []byte, err error) {
	for _, service := range launch.GetServiceData() {
		if service.GetKey() != shuffle.Service {
			return nil, ipc.Errorf(invalidService, "jobtracker has no auxiliary service %.80q, only %s", service.GetKey(), shuffle.Service)
		}
		token, err := hadoopio.ParseToken(service.Value)
		if err != nil {
			return nil, fmt.Errorf("the data for %s: %w", shuffle.Service, err)
		}
		key = token.Password
	}
	return key, nil
}

func (n *Node) stopContainers(ctx context.Context, caller ipc.Caller, request *yarnpb.StopContainersRequest) (*yarnpb.StopContainersResponse, error) {
	b, err := n.newBatch(caller, len(request.ContainerId))
	if err != nil {
		return nil, err
	}
	for _, id := range request.ContainerId {
		b.do(ctx, id, func(attemptID string) error {
			n.cfg.Host.StopContainer(attemptID, stopGrace)
			return nil
		})
	}
	return &yarnpb.StopContainersResponse{SucceededRequests: b.succeeded, FailedRequests: b.failed}, nil
}

func (n *Node) getContainerStatuses(ctx context.Context, caller ipc.Caller, request *yarnpb.GetContainerStatusesRequest) (*yarnpb.GetContainerStatusesResponse, error) {
	b, err := n.newBatch(caller, len(request.ContainerId))
	if err != nil {
		return nil, err
	}
	var statuses []*yarnpb.ContainerStatus
	for _, id := range request.ContainerId {
		b.do(ctx, id, func(attemptID string) error {
			status := &yarnpb.ContainerStatus{ContainerId: id, State: yarnpb.ContainerState_C_RUNNING.Enum(), Diagnostics: new("")}
			if outcome, code := n.cfg.Host.ContainerOutcome(attemptID); outcome != api.Attempt_RUNNING {
				status.State, status.ExitStatus = yarnpb.ContainerState_C_COMPLETE.Enum(), new(hadoopio.ExitStatus(outcome, code))
			}
			statuses = append(statuses, status)
			return nil
		})
	}
	return &yarnpb.GetContainerStatusesResponse{Status: statuses, FailedRequests: b.failed}, nil
}
