package auth

import (
	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/shallow"
)

// A sealed value opens only under the label that it was sealed with. A variable's label is its name,
// and since no name has "=" in it, the others begin with that.
const (
	contextLabel = "=context"
	webhookLabel = "=webhook"
	settingLabel = "=setting "
	storageLabel = "=storage "
)

// SealSpec returns a spec with all that may be secret in it encrypted. It is a copy if there is any.
func (s *Sealer) SealSpec(user string, spec *api.JobSpec) *api.JobSpec {
	return mapSecrets(spec, func(label, value string) string { return s.seal(user, label, value) })
}

// SealVersion1Spec is SealSpec for what servers of cluster version 1 can open: the environment and a YARN context.
func (s *Sealer) SealVersion1Spec(user string, spec *api.JobSpec) *api.JobSpec {
	return mapSecrets(spec, func(label, value string) string {
		if label[0] == '=' && label != contextLabel {
			return value
		}
		return s.seal(user, label, value)
	})
}

// UnsealSpec undoes both. A value that this key did not seal stays sealed.
func (s *Sealer) UnsealSpec(user string, spec *api.JobSpec) *api.JobSpec {
	return mapSecrets(spec, func(label, value string) string { return s.unseal(user, label, value) })
}

// RevealSpec is UnsealSpec for a reader: a value that does not open is redacted.
func (s *Sealer) RevealSpec(user string, spec *api.JobSpec) *api.JobSpec {
	return mapSecrets(spec, func(label, value string) string {
		value = s.unseal(user, label, value)
		if isSealed(value) {
			return Redacted
		}
		return value
	})
}

// RedactSpec returns a spec without all that SealSpec seals, whether or not it is sealed.
func RedactSpec(spec *api.JobSpec) *api.JobSpec {
	return mapSecrets(spec, func(_, _ string) string { return Redacted })
}

// HasSealed reports whether any value of a spec is sealed.
func HasSealed(spec *api.JobSpec) (found bool) {
	mapSecrets(spec, func(_, value string) string {
		found = found || isSealed(value)
		return value
	})
	return found
}

// UnsealWebhook opens the URL of a user's webhook.
func (s *Sealer) UnsealWebhook(user, url string) string { return s.unseal(user, webhookLabel, url) }

// mapSecrets is the one list of what is secret in a spec.
func mapSecrets(spec *api.JobSpec, change func(label, value string) string) *api.JobSpec {
	if steps := spec.GetWorkflow().GetSteps(); len(steps) > 0 && steps[0].GetSpec() != nil {
		spec = shallow.Copy(spec)
		spec.Kind = &api.JobSpec_Workflow{Workflow: &api.Workflow{Steps: mapSecretsOfSteps(steps, change)}}
	}
	yarnContext := spec.GetApplication().GetYarnContext()
	if len(spec.GetEnv())+len(spec.GetWebhookUrl())+len(spec.GetStreaming().GetSettings())+len(spec.GetSubmitter().GetStorage())+len(yarnContext) == 0 {
		return spec
	}
	spec = proto.CloneOf(spec)
	for name, value := range spec.Env {
		spec.Env[name] = change(name, value)
	}
	for name, value := range spec.Submitter.GetStorage() {
		spec.Submitter.Storage[name] = change(storageLabel+name, value)
	}
	for name, value := range spec.GetStreaming().GetStorageSettings() {
		spec.GetStreaming().StorageSettings[name] = change(storageLabel+name, value)
	}
	for name, value := range spec.GetStreaming().GetSettings() {
		if !isPublicSetting(name) {
			spec.GetStreaming().Settings[name] = change(settingLabel+name, value)
		}
	}
	if spec.WebhookUrl != "" {
		spec.WebhookUrl = change(webhookLabel, spec.WebhookUrl)
	}
	if len(yarnContext) > 0 {
		spec.GetApplication().Master = &api.Application_YarnContext{YarnContext: []byte(change(contextLabel, string(yarnContext)))}
	}
	return spec
}

func mapSecretsOfSteps(steps []*api.Step, change func(label, value string) string) []*api.Step {
	changed := make([]*api.Step, len(steps))
	for i, step := range steps {
		changed[i] = &api.Step{Name: step.GetName(), Needs: step.GetNeeds(), Spec: mapSecrets(step.GetSpec(), change)}
	}
	return changed
}

// isPublicSetting names what a job's command line and resources say of any other kind of job.
// Every setting becomes a variable of a streaming task, so any other may hold a credential.
func isPublicSetting(name string) bool {
	switch name {
	case "mapreduce.input.fileinputformat.inputdir", "mapreduce.output.fileoutputformat.outputdir",
		"stream.map.streamprocessor", "stream.combine.streamprocessor", "stream.reduce.streamprocessor",
		"mapred.mapper.class", "mapred.combiner.class", "mapred.reducer.class", "mapred.partitioner.class",
		"mapred.input.format.class", "mapred.output.format.class",
		"mapreduce.job.name", "mapreduce.job.queuename", "mapreduce.job.priority", "mapreduce.job.maps", "mapreduce.job.reduces",
		"mapreduce.map.memory.mb", "mapreduce.map.cpu.vcores", "mapreduce.map.maxattempts",
		"mapreduce.reduce.memory.mb", "mapreduce.reduce.cpu.vcores", "mapreduce.reduce.maxattempts":
		return true
	}
	return false
}
