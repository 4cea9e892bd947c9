package hadoopio

import "example.com/jobtracker/internal/model/ids"

// The first letters of an application's stages.
const (
	masterStage    = 'm'
	containerStage = 'c'
	// masterContainer is the number of a master's own container. The others follow it.
	masterContainer = 1
)

// ApplicationFor gives job_T_S as application_T_S.
func ApplicationFor(job ids.Job) ApplicationID {
	return ApplicationID{Stamp: int64(job.Stamp), Seq: int32(job.Seq)}
}

// Job undoes ApplicationFor.
func (a ApplicationID) Job() ids.Job { return ids.Job{Stamp: uint64(a.Stamp), Seq: uint64(a.Seq)} }

// ContainerFor gives the container that an attempt of an application's master or container is. Its Attempt is that master's.
func ContainerFor(attempt ids.Attempt) ContainerID {
	id := ContainerID{Attempt: AttemptID{Application: ApplicationFor(attempt.Job), Number: attempt.Number + 1}, Number: masterContainer}
	if attempt.Stage == containerStage {
		id.Number += attempt.Index + 1
	}
	return id
}

// Native undoes ContainerFor. An ID that ContainerFor cannot give names no attempt that exists.
func (c ContainerID) Native() ids.Attempt {
	attempt := c.Attempt.Native()
	if c.Number != masterContainer {
		attempt.Stage, attempt.Index = containerStage, c.Number-masterContainer-1
	}
	return attempt
}

// Native gives the master's attempt.
func (a AttemptID) Native() ids.Attempt {
	return ids.Attempt{Job: a.Application.Job(), Stage: masterStage, Number: a.Number - 1}
}

// NodeLabel is on the nodes that run YARN containers. Its value is where masters call them.
const NodeLabel = "yarn"
