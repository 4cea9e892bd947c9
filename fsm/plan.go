package fsm

import (
	"errors"
	"fmt"
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

const maxStages = 8

// checkPlan holds what the rest of this package assumes of a job, whoever proposed it.
func checkPlan(spec *api.JobSpec, plan []*statepb.StagePlan) *api.Error {
	if spec == nil || len(plan) == 0 || len(plan) > maxStages {
		return refuse(api.Error_INVALID, sentence.BadStageCount, maxStages)
	}
	if err := resource.Check(spec.Resources); err != nil {
		return refuse(api.Error_INVALID, "%v", err)
	}
	if spec.Priority < 0 || spec.Priority > api.Priority_VERY_HIGH {
		return refuse(api.Error_INVALID, sentence.BadPriority, spec.Priority)
	}
	var letters uint32
	for i, stage := range plan {
		if stage.GetName() == "" || stage.Name[0] < 'a' || stage.Name[0] > 'z' || letters&(1<<(stage.Name[0]-'a')) != 0 {
			return refuse(api.Error_INVALID, sentence.BadStageName)
		}
		letters |= 1 << (stage.Name[0] - 'a')
		if err := checkStage(stage, i, len(plan)); err != nil {
			return refuse(api.Error_INVALID, sentence.BadStage, stage.Name, err)
		}
	}
	if (plan[0].Role == statepb.StagePlan_MASTER) != slices.ContainsFunc(plan, func(s *statepb.StagePlan) bool { return s.Role == statepb.StagePlan_CONTAINER }) {
		return refuse(api.Error_INVALID, sentence.MasterNeedsContainers)
	}
	if spec.Array != nil {
		size, err := ArraySize(spec.Array)
		if err != nil {
			return refuse(api.Error_INVALID, "%v", err)
		}
		if len(plan) != 1 || plan[0].Tasks != size || plan[0].Speculative {
			return refuse(api.Error_INVALID, sentence.BadArrayStage)
		}
	}
	return nil
}

func checkStage(stage *statepb.StagePlan, position, stages int) error {
	last := position == stages-1
	switch {
	case stage.Tasks < 0 || stage.Tasks > MaxStageTasks || position == 0 && stage.Tasks == 0:
		return fmt.Errorf(sentence.BadTaskCount, stage.Tasks, MaxStageTasks)
	case stage.MaxAttempts < 1 || stage.RetryDelayMillis < 0 || !(stage.Overlap >= 0 && stage.Overlap <= 1):
		return errors.New(sentence.BadStageNumbers)
	case stage.Role == statepb.StagePlan_SETUP && (position > 0 || last || stage.Tasks != 1 || stage.KeepsOutput),
		stage.Role == statepb.StagePlan_FINAL && (position == 0 || !last || stage.Tasks != 1),
		stage.Role == statepb.StagePlan_MASTER && (position != MasterStage || stages != 2 || stage.Tasks != 1 || stage.KeepsOutput || stage.Speculative),
		stage.Role == statepb.StagePlan_CONTAINER && (position != ContainerStage || stage.Tasks != 0 || stage.Speculative),
		stage.Role < 0 || stage.Role > statepb.StagePlan_CONTAINER, stage.KeepsOutput && last:
		return errors.New(sentence.BadStagePosition)
	}
	return resource.Check(resource.Amount{MilliCPU: stage.MilliCpu, Memory: stage.MemoryBytes}.API())
}
