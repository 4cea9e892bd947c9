// Package results finds the files that a task has left, for a node and for the local runner alike.
//
// It looks, and opens, with the rights of the task's account, so no link can hand out what the task could not have read.
package results

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"unicode/utf8"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/model/wirepb"
)

const (
	// maxFiles and maxNameBytes bound an attempt's outputs, and also its other files. Their listing must fit one upload.
	maxFiles     = 100_000
	maxNameBytes = 12 << 20
	// maxLookedAt is where a search gives up counting what it does not keep.
	maxLookedAt = 1_000_000
	maxNamed    = 5
)

// Rule says which of a task's files are results. It is stored as JSON.
type Rule struct {
	Outputs     []string `json:",omitempty"`
	OnlyOutputs bool     `json:",omitempty"`
	IsStep      bool     `json:",omitempty"`
	// WorkingDir is where outputs are sought, if not in the task's own folder.
	WorkingDir string `json:",omitempty"`
	// TempDir is a TMPDIR that the job has set within the task's own folder.
	TempDir string `json:",omitempty"`
	// HasFiles says that the folder was not empty at the start, so that NoteShipped has been called.
	HasFiles bool                `json:",omitempty"`
	Account  *syscall.Credential `json:",omitempty"`
}

// RuleFor returns nil for a kind of job that has no results.
func RuleFor(job *wirepb.JobInfo, account *syscall.Credential) *Rule {
	spec := job.Spec
	if spec.GetCommand() == nil {
		return nil
	}
	rule := &Rule{Outputs: spec.Outputs, OnlyOutputs: spec.OnlyOutputs, WorkingDir: spec.GetCommand().WorkingDir, HasFiles: len(spec.Files)+len(job.Inputs) > 0, Account: account}
	rule.IsStep = job.Step != ""
	if temp := path.Clean(spec.Env["TMPDIR"]); rule.WorkingDir == "" && temp != "." && filepath.IsLocal(temp) {
		rule.TempDir = temp
	}
	return rule
}

// ShippedList is the file that NoteShipped writes. It lies beside the task's folder, out of the task's reach.
func ShippedList(dir string) string { return dir + ".shipped" }

// NoteShipped lists all that is in a task's folder before it starts, none of which is a result unless it is declared.
func (r *Rule) NoteShipped(dir string) error {
	if r == nil || !r.HasFiles {
		return nil
	}
	var list []byte
	err := filepath.WalkDir(dir, func(found string, _ fs.DirEntry, err error) error {
		list = append(append(list, strings.TrimPrefix(found, dir+"/")...), 0)
		return err
	})
	if err != nil {
		return err
	}
	return os.WriteFile(ShippedList(dir), list, 0o600)
}

// Found is what a task has left.
type Found struct {
	// Outputs are in the order of their paths, and Others smallest first, so that as many as can be are kept.
	Outputs, Others []File
	// LeftOut counts what is neither. It has no files.
	LeftOut *api.TaskResults
}

// CountOthers counts all that the listing of the other files accounts for.
func (f Found) CountOthers() int64 {
	return int64(len(f.Others)) + f.LeftOut.UnkeptFiles + f.LeftOut.SkippedFiles
}

// Unkept counts a file that should have been kept. The reason is for anyone to read, so it names no file.
func Unkept(in *api.TaskResults, name, reason string) {
	in.UnkeptFiles, in.UnkeptReason = in.UnkeptFiles+1, cmp.Or(in.UnkeptReason, reason)
	if len(in.UnkeptPaths) < maxNamed {
		in.UnkeptPaths = append(in.UnkeptPaths, shortName(name))
	}
}

// Find looks at the folder of a task that has succeeded. An error fails the task: it says which output is missing
// or cannot be kept. The other files are found all the same.
func (r *Rule) Find(dir string) (found Found, missing error) {
	found.LeftOut = &api.TaskResults{}
	wantsOthers := !r.OnlyOutputs && !isEmpty(dir)
	if len(r.Outputs) == 0 && !wantsOthers {
		return found, nil
	}
	shipped, err := r.readShipped(dir)
	if err != nil && wantsOthers {
		Unkept(found.LeftOut, ".", "its node could not tell new files from shipped ones")
		wantsOthers = false
	}
	outputs := &outputSearch{
		tree: &tree{root: cmp.Or(r.WorkingDir, dir), account: r.Account}, collection: collection{leftOut: found.LeftOut},
		kinds: map[string]api.ResultFile_Kind{}, covered: map[string]bool{}, forSteps: r.IsStep,
	}
	if r.WorkingDir == "" {
		outputs.shipped = shipped
	}
	others := &otherSearch{tree: &tree{root: dir, account: r.Account}, collection: collection{leftOut: found.LeftOut}, outputs: outputs, shipped: shipped, tempDir: r.TempDir}
	err = executor.As(r.Account, func() error {
		found.Outputs, missing = outputs.find(r.Outputs)
		if wantsOthers {
			found.Others = others.find()
		}
		return nil
	})
	return found, cmp.Or(err, missing)
}

func (r *Rule) readShipped(dir string) (map[string]bool, error) {
	if !r.HasFiles {
		return nil, nil
	}
	list, err := os.ReadFile(ShippedList(dir))
	shipped := map[string]bool{}
	for name := range bytes.SplitSeq(list, []byte{0}) {
		shipped[string(name)] = true
	}
	return shipped, err
}

// isEmpty spares most tasks a change of account.
func isEmpty(dir string) bool {
	folder, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(1)
	return len(names) == 0
}

var (
	errTooMany = errors.New("there are more than 100,000 files, or 12 MiB of names, which is the limit; pack them, as with tar")
	errNotUTF8 = errors.New("is not UTF-8")
)

// collection gathers the files of one search, within the limits.
type collection struct {
	files               []File
	nameBytes, lookedAt int
	leftOut             *api.TaskResults
}

func (c *collection) add(file File) error {
	if !utf8.ValidString(file.Path + "/" + file.LinkTarget) {
		return fmt.Errorf("the name %.256q %w", file.Path, errNotUTF8)
	}
	c.nameBytes += len(file.Path) + len(file.LinkTarget)
	if len(c.files) == maxFiles || c.nameBytes > maxNameBytes {
		return errTooMany
	}
	c.files = append(c.files, file)
	return nil
}

func (c *collection) lookAtOneMore() bool {
	c.lookedAt++
	return c.lookedAt <= maxLookedAt
}

func (c *collection) skip(name string) {
	c.leftOut.SkippedFiles++
	if len(c.leftOut.SkippedPaths) < maxNamed {
		c.leftOut.SkippedPaths = append(c.leftOut.SkippedPaths, shortName(name))
	}
}

// isImplied is true of a folder that need not be listed: its files imply it, and a usual umask gives its mode.
func isImplied(folder File, hasEntries bool) bool {
	return folder.Path == "." || hasEntries && (folder.Mode == 0o755 || folder.Mode == 0o775)
}

// shortName keeps a listing that has no files small enough for the store to take from any user.
func shortName(name string) string { return units.Cut(strings.ToValidUTF8(name, "\uFFFD"), 256) }
