// Package streampath reads the names of the files to which tasks also write their stdout and stderr.
// They are written as Slurm's are: %j and %A stand for the job's ID, %a for the task's index, and %% for a percent sign.
package streampath

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// MaxBytes is what Linux allows a path.
const MaxBytes = 4095

// Expand returns the path for one task. The pattern must have passed Check.
func Expand(pattern, jobID string, index int64) string {
	if !strings.Contains(pattern, "%") {
		return pattern
	}
	return strings.NewReplacer("%%", "%", "%j", jobID, "%A", jobID, "%a", strconv.FormatInt(index, 10)).Replace(pattern)
}

// Check says what is wrong with a pattern, for a job that is an array or is not.
func Check(pattern string, array bool) error {
	if len(pattern) > MaxBytes || strings.ContainsRune(pattern, 0) {
		return fmt.Errorf("a path has at most %d bytes, and no NUL", MaxBytes)
	}
	if strings.HasSuffix(pattern, "/") {
		return errors.New("it names a folder; add a file's name, such as %j.out")
	}
	plain := strings.NewReplacer("%%", "", "%j", "", "%A", "", "%a", "").Replace(pattern)
	if strings.Contains(plain, "%") {
		return errors.New("a % must be followed by j or A for the job's ID, by a for the task's index, or by another %")
	}
	if array && pattern != "/dev/null" && Expand(pattern, "", 0) == Expand(pattern, "", 1) {
		return errors.New("all of the array's tasks would write over one file; put %a, the task's index, in its name")
	}
	return nil
}
