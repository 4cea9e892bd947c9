package hadoopio

import (
	"fmt"
	"strconv"
	"strings"

	"example.com/jobtracker/internal/yarn/yarnpb"
)

// epochShift is where the epoch starts in a container's number.
const epochShift = 40

// ApplicationID is application_<stamp>_<sequence>.
type ApplicationID struct {
	Stamp int64
	Seq   int32
}

// AttemptID is appattempt_<stamp>_<sequence>_<number>: one run of an application's master, counted from 1.
type AttemptID struct {
	Application ApplicationID
	Number      int32
}

// ContainerID is container_[e<epoch>_]<stamp>_<sequence>_<attempt>_<number>.
type ContainerID struct {
	Attempt AttemptID
	// Number has the epoch in its bits above the 40th.
	Number int64
}

// ApplicationOf converts from the wire.
func ApplicationOf(id *yarnpb.ApplicationId) ApplicationID {
	return ApplicationID{Stamp: id.GetClusterTimestamp(), Seq: id.GetId()}
}

// AttemptOf converts from the wire.
func AttemptOf(id *yarnpb.ApplicationAttemptId) AttemptID {
	return AttemptID{Application: ApplicationOf(id.GetApplicationId()), Number: id.GetAttemptId()}
}

// ContainerOf converts from the wire.
func ContainerOf(id *yarnpb.ContainerId) ContainerID {
	return ContainerID{Attempt: AttemptOf(id.GetAppAttemptId()), Number: id.GetId()}
}

// Proto converts for the wire.
func (a ApplicationID) Proto() *yarnpb.ApplicationId {
	return &yarnpb.ApplicationId{ClusterTimestamp: &a.Stamp, Id: &a.Seq}
}

// Proto converts for the wire.
func (a AttemptID) Proto() *yarnpb.ApplicationAttemptId {
	return &yarnpb.ApplicationAttemptId{ApplicationId: a.Application.Proto(), AttemptId: &a.Number}
}

// Proto converts for the wire.
func (c ContainerID) Proto() *yarnpb.ContainerId {
	return &yarnpb.ContainerId{AppAttemptId: c.Attempt.Proto(), Id: &c.Number}
}

func (a ApplicationID) String() string { return "application_" + a.digits() }

func (a ApplicationID) digits() string { return fmt.Sprintf("%d_%04d", a.Stamp, a.Seq) }

func (a AttemptID) String() string {
	return fmt.Sprintf("appattempt_%s_%06d", a.Application.digits(), a.Number)
}

func (c ContainerID) String() string {
	prefix := "container_"
	if epoch := c.Number >> epochShift; epoch > 0 {
		prefix += fmt.Sprintf("e%02d_", epoch)
	}
	return fmt.Sprintf("%s%s_%02d_%06d", prefix, c.Attempt.Application.digits(), c.Attempt.Number, c.Number&(1<<epochShift-1))
}

// ParseApplicationID reads what String wrote.
func ParseApplicationID(id string) (ApplicationID, error) {
	n, ok := numbers(id, "application_", 63, 31)
	if !ok {
		return ApplicationID{}, fmt.Errorf("%.64q is not an application ID; one looks like application_202601310900_0042", id)
	}
	return ApplicationID{Stamp: n[0], Seq: int32(n[1])}, nil
}

// ParseAttemptID reads what String wrote.
func ParseAttemptID(id string) (AttemptID, error) {
	n, ok := numbers(id, "appattempt_", 63, 31, 31)
	if !ok {
		return AttemptID{}, fmt.Errorf("%.64q is not an application attempt's ID; one looks like appattempt_202601310900_0042_000001", id)
	}
	return attemptFrom(n), nil
}

// ParseContainerID reads what String wrote.
func ParseContainerID(id string) (ContainerID, error) {
	if n, ok := numbers(id, "container_", 63, 31, 31, epochShift); ok {
		return ContainerID{Attempt: attemptFrom(n), Number: n[3]}, nil
	}
	if n, ok := numbers(id, "container_e", 63-epochShift, 63, 31, 31, epochShift); ok {
		return ContainerID{Attempt: attemptFrom(n[1:]), Number: n[0]<<epochShift | n[4]}, nil
	}
	return ContainerID{}, fmt.Errorf("%.64q is not a container ID; one looks like container_202601310900_0042_01_000001", id)
}

func attemptFrom(n []int64) AttemptID {
	return AttemptID{Application: ApplicationID{Stamp: n[0], Seq: int32(n[1])}, Number: int32(n[2])}
}

// numbers reads one number for each width in bits.
func numbers(id, prefix string, widths ...int) ([]int64, bool) {
	rest, ok := strings.CutPrefix(id, prefix)
	parts := strings.SplitN(rest, "_", len(widths))
	if !ok || len(parts) != len(widths) {
		return nil, false
	}
	values := make([]int64, len(parts))
	for i, part := range parts {
		value, err := strconv.ParseUint(part, 10, widths[i])
		if err != nil {
			return nil, false
		}
		values[i] = int64(value)
	}
	return values, true
}
