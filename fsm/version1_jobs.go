package fsm

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"path"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/statepb"
)

// Planning tells the state machine a job's program and its stages' properties. Version 1 stores neither, so
// for its jobs they are derived here from roles and from the spec. No other file knows the kinds of job.

var propertiesOfRole = map[statepb.StagePlan_Role]*statepb.StageProperties{
	statepb.StagePlan_SETUP:     {Bookkeeping: true, SizesNextStage: true},
	statepb.StagePlan_FINAL:     {Bookkeeping: true, Final: true},
	statepb.StagePlan_MASTER:    {Master: true},
	statepb.StagePlan_CONTAINER: {OnRequest: true},
}

var noProperties = &statepb.StageProperties{}

// propertiesAtVersion1 returns nil for a role that does not exist.
func propertiesAtVersion1(spec *api.JobSpec, role statepb.StagePlan_Role) *statepb.StageProperties {
	if role == statepb.StagePlan_WORK {
		return noProperties
	}
	properties := propertiesOfRole[role]
	if properties != nil && isYARN(spec) {
		properties = proto.CloneOf(properties)
		properties.LeavesFiles = true
	}
	return properties
}

// Downgrade rewrites a planned submission as a cluster at version 1 stores it. At a later version it does nothing.
// A stage whose properties no role stands for keeps them, so CheckVersion refuses it.
func (v *View) Downgrade(s *statepb.Submission) {
	if !v.atVersion1() {
		return
	}
	s.ProgramName, s.ProgramHash = "", 0
	for _, stage := range s.Plan {
		for role := range propertiesOfRole {
			if stage.Properties != nil && proto.Equal(stage.Properties, propertiesAtVersion1(s.Spec, role)) {
				stage.Role, stage.Properties = role, nil
			}
		}
	}
}

func nameAtVersion1(spec *api.JobSpec) string {
	if argv := argvOf(spec); len(argv) > 0 && len(path.Base(argv[0])) <= 64 {
		return path.Base(argv[0])
	}
	return ""
}

// programAtVersion1 identifies what a job's stage runs, across jobs.
func programAtVersion1(job *statepb.Job, stage int32) uint64 {
	spec, h := job.Profile.Spec, fnv.New64a()
	fmt.Fprintf(h, "%q%d%q", job.Profile.User, stage, argvOf(spec))
	if isYARN(spec) {
		fmt.Fprint(h, job.Profile.Seq) // What it runs is sealed, so it is like no other.
	}
	settings := spec.GetStreaming().GetSettings()
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(h, "%q%q", name, settings[name])
	}
	return h.Sum64()
}

func argvOf(spec *api.JobSpec) []string {
	return cmp.Or(spec.GetCommand(), spec.GetApplication().GetCommand()).GetArgv()
}

func isYARN(spec *api.JobSpec) bool { return spec.GetApplication().GetYarnContext() != nil }
