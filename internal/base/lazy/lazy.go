// Package lazy puts off work that a package's variables would do at each start of the program.
// Every command and every streaming task is such a start, and uses few of them.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp is regexp.MustCompile at the first call of its result.
func Regexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
