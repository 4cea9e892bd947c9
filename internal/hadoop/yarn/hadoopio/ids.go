package hadoopio

import (
	"fmt"
	"strconv"
	"strings"

	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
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
	digits, named := strings.CutPrefix(id, "application_")
	stampText, seqText, _ := strings.Cut(digits, "_")
	stamp, stampErr := strconv.ParseUint(stampText, 10, 63)
	seq, seqErr := strconv.ParseUint(seqText, 10, 31)
	if !named || stampErr != nil || seqErr != nil {
		return ApplicationID{}, fmt.Errorf("%.64q is not an application ID; one looks like application_202601310900_0042", id)
	}
	return ApplicationID{Stamp: int64(stamp), Seq: int32(seq)}, nil
}
