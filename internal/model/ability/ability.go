// Package ability names what a node manager may understand beyond cluster version 1.
//
// A node announces its abilities, and a job's plan lists those that it needs. A task goes only to a node
// that has them all, so no part of a spec is ever ignored by an older node. A cluster at version 1 refuses
// a job that needs any. The names are stored in the log and shown to users, so none may change.
package ability

import (
	"slices"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/archivename"
)

const (
	// Accounts is running a user who has no account under the ID that the cluster assigned.
	Accounts = "accounts"
	// Archives is unpacking every compressed tar, and archives in every way that their tools write them.
	Archives = "archives"
	// Results is keeping the files that a task leaves.
	Results = "results"
	// ScheduledAt is telling a task the slot of its schedule.
	ScheduledAt = "scheduled-at"
	// Steps is running a workflow's step, with the outputs of those that it needs.
	Steps = "steps"
	// Stdin is passing standard input to a task.
	Stdin = "stdin"
	// StreamFiles is writing a task's stdout and stderr to files as well.
	StreamFiles = "stream-files"
	// Umask is applying the submitter's umask.
	Umask = "umask"
	// StorageSettings is taking a job's own word on where its storage is and how it is written.
	StorageSettings = "storage-settings"
	// StreamingSettings is applying a streaming job's largest split size, and its own TMPDIR.
	StreamingSettings = "streaming-settings"
)

// UsualUmask is what tasks get if their job names none.
const UsualUmask = 0o022

// All returns the abilities of this build.
func All() []string {
	return []string{Accounts, Archives, Results, ScheduledAt, Stdin, Steps, StorageSettings, StreamFiles, StreamingSettings, Umask}
}

// Needed returns, sorted, the abilities that a spec calls for.
func Needed(spec *api.JobSpec) (needs []string) {
	if s := spec.Submitter; s != nil && s.Umask != nil && *s.Umask != UsualUmask {
		needs = append(needs, Umask)
	}
	if slices.ContainsFunc(spec.Files, func(f *api.File) bool { return f.ArchiveFormat != "" && !archivename.InHadoop(f.ArchiveFormat) }) {
		needs = append(needs, Archives)
	}
	if len(spec.Outputs) > 0 {
		needs = append(needs, Results)
	}
	if spec.Stdin {
		needs = append(needs, Stdin)
	}
	if spec.StdoutPath != "" || spec.StderrPath != "" {
		needs = append(needs, StreamFiles)
	}
	if len(spec.Submitter.GetStorage())+len(spec.GetStreaming().GetStorageSettings()) > 0 {
		needs = append(needs, StorageSettings)
	}
	if streaming := spec.GetStreaming(); streaming != nil {
		// Only names count, since values may be sealed.
		if _, ok := streaming.Settings["fs.permissions.umask-mode"]; ok {
			needs = append(needs, Umask)
		}
		_, limitsSplits := streaming.Settings["mapreduce.input.fileinputformat.split.maxsize"]
		if _, hasTempDir := spec.Env["TMPDIR"]; limitsSplits || hasTempDir {
			needs = append(needs, StreamingSettings)
		}
	}
	slices.Sort(needs)
	return slices.Compact(needs)
}

// MayNeed returns the abilities that a spec might need: only an archive's bytes tell whether an older node can unpack it.
// They are required from cluster version 2 on. At version 1, that would refuse jobs which its nodes can run.
func MayNeed(spec *api.JobSpec) []string {
	_, fetchesArchives := spec.GetStreaming().GetSettings()["mapreduce.job.cache.archives"]
	if fetchesArchives || slices.ContainsFunc(spec.Files, func(f *api.File) bool { return f.ArchiveFormat != "" }) {
		return []string{Archives}
	}
	return nil
}

// Missing returns those of the needed abilities that are not among the announced.
func Missing(needed, announced []string) (missing []string) {
	for _, name := range needed {
		if !slices.Contains(announced, name) {
			missing = append(missing, name)
		}
	}
	return missing
}
