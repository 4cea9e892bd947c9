package present

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/auth"
	"example.com/jobtracker/internal/lazy"
	"example.com/jobtracker/internal/statepb"
)

const redacted = "(redacted)"

var secretSetting = lazy.Regexp(`(?i)secret|passw|credential|token|(access|account|encryption)\.key`)

// private reports whether a job's environment and output are kept from the reader.
func (p *Presenter) private(job *statepb.Job) bool {
	return p.Reader != nil && !p.View.MayControl(p.Reader, job)
}

// spec returns a job's spec with its secrets opened for those with the right, and redacted for others.
func (p *Presenter) spec(job *statepb.Job) *api.JobSpec {
	spec, private := job.Profile.Spec, p.private(job)
	hasContext := spec.GetApplication().GetYarnContext() != nil
	if len(spec.Env) == 0 && !private && !hasContext {
		return spec
	}
	if spec = proto.CloneOf(spec); hasContext {
		spec.GetApplication().Master = nil
	}
	if private {
		Redact(spec)
		return spec
	}
	spec.Env = p.Sealer.Unseal(job.Profile.User, spec.Env)
	for name, value := range spec.Env {
		if auth.IsSealed(value) {
			spec.Env[name] = redacted
		}
	}
	return spec
}

// Redact replaces, in place, what may be secret in a spec: its environment, its webhook and settings that are named like keys.
func Redact(spec *api.JobSpec) {
	for name := range spec.Env {
		spec.Env[name] = redacted
	}
	if spec.WebhookUrl != "" {
		spec.WebhookUrl = redacted
	}
	for name := range spec.GetStreaming().GetSettings() {
		if secretSetting().MatchString(name) {
			spec.GetStreaming().Settings[name] = redacted
		}
	}
}

// diagnostics leaves others only the first line. What follows that, or a cut, may be the task's own output.
func (p *Presenter) diagnostics(job *statepb.Job, text string) string {
	if text != "" && p.private(job) {
		text, _, _ = strings.Cut(text, "\n")
		text, _, _ = strings.Cut(text, " [...cut...] ")
	}
	return text
}
