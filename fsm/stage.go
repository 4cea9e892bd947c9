package fsm

import (
	"errors"
	"fmt"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/model/resource"
	"example.com/jobtracker/internal/model/statepb"
)

const maxStages = 8

// Properties returns what sets a stage apart. They are all that the state machine and the scheduler know of its kind.
func Properties(job *statepb.Job, stage int32) *statepb.StageProperties {
	return propertiesOf(job.Profile.Spec, job.Profile.Plan[stage])
}

func propertiesOf(spec *api.JobSpec, stage *statepb.StagePlan) *statepb.StageProperties {
	if stage.Properties != nil {
		return stage.Properties
	}
	return propertiesAtVersion1(spec, stage.Role)
}

// checkPlan checks what the rest of this package assumes of a job, whoever proposed it.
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
	var taken ['z' + 1]bool // An attempt's ID names its stage by the first letter.
	for i, stage := range plan {
		if stage.GetName() == "" || stage.Name[0] < 'a' || stage.Name[0] > 'z' || taken[stage.Name[0]] {
			return refuse(api.Error_INVALID, sentence.BadStageName)
		}
		taken[stage.Name[0]] = true
		if err := checkStage(spec, stage, i, len(plan)); err != nil {
			return refuse(api.Error_INVALID, sentence.BadStage, stage.Name, err)
		}
	}
	hasContainers := len(plan) > ContainerStage && propertiesOf(spec, plan[ContainerStage]).OnRequest
	if propertiesOf(spec, plan[MasterStage]).Master != hasContainers {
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

func checkStage(spec *api.JobSpec, stage *statepb.StagePlan, position, stages int) error {
	switch properties := propertiesOf(spec, stage); {
	case stage.Tasks < 0 || stage.Tasks > MaxStageTasks || position == 0 && stage.Tasks == 0 && !awaitsItems(spec.Array):
		return fmt.Errorf(sentence.BadTaskCount, stage.Tasks, MaxStageTasks)
	case stage.MaxAttempts < 1 || stage.RetryDelayMillis < 0 || !(stage.Overlap >= 0 && stage.Overlap <= 1): // written so that NaN fails
		return errors.New(sentence.BadStageNumbers)
	case properties == nil || !fitsPosition(stage, properties, position, stages):
		return errors.New(sentence.BadStagePosition)
	}
	return resource.Check(resource.Amount{MilliCPU: stage.MilliCpu, Memory: stage.MemoryBytes}.API())
}

func fitsPosition(stage *statepb.StagePlan, properties *statepb.StageProperties, position, stages int) bool {
	first, last := position == 0, position == stages-1
	switch {
	case stage.KeepsOutput && last, properties.Steps && stages != 1:
		return false
	case properties.SizesNextStage && (!first || last || stage.Tasks != 1 || stage.KeepsOutput):
		return false
	case properties.Final && (first || !last || stage.Tasks != 1):
		return false
	case properties.Master && (position != MasterStage || stages != 2 || stage.Tasks != 1 || stage.KeepsOutput || stage.Speculative || properties.SizesNextStage):
		return false
	case properties.OnRequest && (position != ContainerStage || stage.Tasks != 0 || stage.Speculative):
		return false
	}
	return true
}
