package fsm

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm/sentence"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/statepb"
)

// A file's record lasts while a user refers to it, by a lease or a job. Servers delete the bytes of a file that has no record.

// File returns a staged file's record, or nil.
func (v *View) File(sha256 string) *statepb.File { return v.files.get(sha256) }

// Files yields the records of staged files.
func (v *View) Files() iter.Seq[*statepb.File] { return v.files.span("", always) }

// FileCount counts the staged files.
func (v *View) FileCount() int { return v.files.len() }

// StoredFileCount counts the references to staged files whose upload is complete.
func (v *View) StoredFileCount() int { return int(v.sums.storedRefs) }

// RefOf returns a user's reference to a file, or nil.
func RefOf(file *statepb.File, user string) *statepb.File_Hold {
	for _, ref := range file.GetHolds() {
		if ref.User == user {
			return ref
		}
	}
	return nil
}

// IsDigest reports whether text is a SHA-256 in lower-case hex.
func IsDigest(text string) bool {
	return len(text) == 64 && strings.Trim(text, "0123456789abcdef") == ""
}

// digests returns the files that a spec names, each once.
func digests(spec *api.JobSpec) []string {
	var all []string
	for _, file := range spec.GetFiles() {
		all = append(all, file.Sha256)
	}
	if lines := spec.GetArray().GetLines(); lines != nil {
		all = append(all, lines.Sha256)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// allDigests adds those of a workflow's steps, whether it has been planned or not.
func allDigests(s *statepb.Submission) []string {
	all := digests(s.Spec)
	for _, step := range s.Spec.GetWorkflow().GetSteps() {
		all = append(all, digests(step.GetSpec())...)
	}
	for _, step := range s.Steps {
		all = append(all, digests(step.Job.GetSpec())...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (v *View) indexFile(file *statepb.File, sign int64) {
	v.sums.stagedBytes += sign * file.SizeBytes
	for _, ref := range file.Holds {
		if ref.Stored {
			v.sums.storedRefs += sign
		}
		v.markTimer(timer{at: ref.LeasesExpireAt, kind: leaseTimer, name: names{ref.User, file.Sha256}}, sign)
		taken := share.One(WeighFile(SizeFor(file, ref))).Times(sign)
		v.consume(ref.User, Files, taken)
		if ref.Stored && file.Place == "" {
			v.consume(ref.User, OnServers, taken)
		}
	}
}

func (v *View) insertFile(file *statepb.File) {
	v.files.put(file.Sha256, file)
	v.indexFile(file, +1)
}

// changeRef changes a user's reference to a file that has a record. One with no job or lease goes, and so does a file with no reference.
func (t *txn) changeRef(sha256, user string, change func(*statepb.File_Hold)) {
	file := t.files.get(sha256)
	t.indexFile(file, -1)
	file = proto.CloneOf(file)
	ref := RefOf(file, user)
	if ref == nil {
		ref = &statepb.File_Hold{User: user}
		file.Holds = append(file.Holds, ref)
	}
	change(ref)
	if ref.Leases == 0 {
		ref.LeasesExpireAt = 0
	}
	file.Holds = slices.DeleteFunc(file.Holds, func(h *statepb.File_Hold) bool { return h.Jobs == 0 && h.Leases == 0 })
	if len(file.Holds) == 0 {
		t.files.delete(sha256)
	} else {
		t.insertFile(file)
	}
}

func (t *txn) leaseFile(caller *statepb.Caller, r *api.LeaseFileRequest) *statepb.Result {
	switch {
	case !IsDigest(r.Sha256) || r.SizeBytes < 0:
		return refused(refuse(api.Error_INVALID, sentence.BadFileName))
	case r.SizeBytes > MaxFileBytes:
		return refused(refuse(api.Error_TOO_LARGE, sentence.FileTooLarge, units.Bytes(r.SizeBytes), units.Bytes(MaxFileBytes)))
	}
	if err := t.checkLease(caller.GetUser(), r); err != nil {
		return refused(err)
	}
	if t.files.get(r.Sha256) == nil {
		t.meta.LastFile = t.meta.Index
		t.insertFile(&statepb.File{Sha256: r.Sha256, SizeBytes: r.SizeBytes, Generation: t.meta.Index})
	}
	result := &statepb.Result{}
	t.changeRef(r.Sha256, caller.GetUser(), func(ref *statepb.File_Hold) {
		ref.Leases, ref.LeasesExpireAt = ref.Leases+1, t.meta.Clock+leaseLife
		if !t.atVersion1() {
			ref.SizeBytes = new(r.SizeBytes)
		}
		// Only the user's own upload counts, or knowing a file's hash would be enough to read it.
		result.Stored = ref.Stored
	})
	return result
}

// checkLease holds a user to the size that they gave before, by which their share was counted.
func (v *View) checkLease(user string, r *api.LeaseFileRequest) *api.Error {
	if v.atVersion1() {
		return v.checkLeaseAtVersion1(r)
	}
	file := v.files.get(r.Sha256)
	if ref := RefOf(file, user); ref != nil && SizeFor(file, ref) != r.SizeBytes {
		return wrongSize(r, SizeFor(file, ref))
	}
	return nil
}

func wrongSize(r *api.LeaseFileRequest, announced int64) *api.Error {
	return refuse(api.Error_CONFLICT, sentence.WrongFileSize, r.Sha256, announced, r.SizeBytes)
}

// dropLeases ends all of a user's leases.
func (t *txn) dropLeases(user string) {
	if own, _ := t.Consumed(user, Files); own.Items == 0 {
		return
	}
	for _, file := range slices.Collect(t.Files()) {
		if RefOf(file, user).GetLeases() > 0 {
			t.changeRef(file.Sha256, user, func(ref *statepb.File_Hold) { ref.Leases = 0 })
		}
	}
}

func (t *txn) fileStored(caller *statepb.Caller, s *statepb.FileStored) *api.Error {
	if file := t.files.get(s.Sha256); RefOf(file, caller.GetUser()) == nil || file.Generation != s.Generation {
		return refuse(api.Error_FILE_MISSING, sentence.LeaseEnded, s.Sha256)
	}
	if file := t.files.get(s.Sha256); s.SizeBytes != nil && *s.SizeBytes != file.SizeBytes {
		t.indexFile(file, -1)
		t.insertFile(&statepb.File{Sha256: file.Sha256, SizeBytes: *s.SizeBytes, Generation: file.Generation, Holds: file.Holds, Place: file.Place})
	}
	t.changeRef(s.Sha256, caller.GetUser(), func(ref *statepb.File_Hold) { ref.Stored = true })
	return nil
}

func (v *View) checkFiles(user string, spec *api.JobSpec) *api.Error {
	for _, sha256 := range digests(spec) {
		if !RefOf(v.files.get(sha256), user).GetStored() {
			return refuse(api.Error_FILE_MISSING, sentence.FileNotUploaded, sha256)
		}
	}
	return nil
}

// spendLeases ends one lease on each file that a batch names, whatever became of its jobs.
func (t *txn) spendLeases(user string, batch ...*statepb.Submission) {
	named := map[string]bool{}
	for _, s := range batch {
		for _, sha256 := range allDigests(s) {
			named[sha256] = true
		}
	}
	for _, sha256 := range slices.Sorted(maps.Keys(named)) {
		if RefOf(t.files.get(sha256), user).GetLeases() > 0 {
			t.changeRef(sha256, user, func(ref *statepb.File_Hold) { ref.Leases-- })
		}
	}
}

func (t *txn) referenceFiles(job *statepb.Job) {
	for _, sha256 := range digests(job.Profile.Spec) {
		job.Status.HoldsFiles = true
		t.changeRef(sha256, job.Profile.User, func(ref *statepb.File_Hold) { ref.Jobs++ })
	}
}

func (t *txn) releaseFiles(job *statepb.Job) {
	if job.Status.HoldsFiles {
		for _, sha256 := range digests(job.Profile.Spec) {
			t.changeRef(sha256, job.Profile.User, func(ref *statepb.File_Hold) { ref.Jobs-- })
		}
	}
}
