package cli

import (
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

var update = flag.Bool("update", false, "rewrite docs/cli.md, and the expected output in scripts")

const referenceIntro = `# Command line

This page is generated from each command's ~--help~ by ~go test ./internal/cli -run Reference -update~.

| Topic | Rule |
|---|---|
| Output | Results go to stdout; progress and errors go to stderr. A terminal gets colour, unless ~NO_COLOR~ is set, and progress bars. |
| Exit status | 0 done, 1 refused or failed, 2 wrong usage, 130 interrupted. ~run~ passes on its command's status, ~streaming~ uses Hadoop's, and ~job logs --grep~ grep's. |
| Naming a job | Its ID, the number at the end of its ID, or ~last~ for your newest. |
| Sizes, durations | ~512M~, ~2GiB~, ~1.5g~ (powers of 1024); ~30s~, ~90m~, ~1h30m~, ~1d~. A bare number is refused, except 0. |
| ~--json~ | Names are snake_case. Every field is present: an empty list is ~[]~, and an unset time, enum or object is ~null~. Integers are numbers, durations are seconds and times are RFC 3339. Commands that take several jobs print an array; ~events~ and ~job logs~ print an object a line. An error is ~{"error":{"reason":...,"message":...}}~, as the last line of stderr. |
| Completion | ~source <(jobtracker completion bash)~, or ~zsh~ or ~fish~. It completes job IDs, queues and nodes too. |

Every command that calls a cluster also takes ~--json~ and [the flags that say how to reach it](config.md#clients); they are left out below.
`

func visibleCommands(visit func(*cobra.Command)) {
	root := (&app{}).rootCommand()
	root.SetUsageFunc(printUsage)
	walk(root, func(command *cobra.Command) {
		for above := command; above != nil; above = above.Parent() {
			if above.Hidden {
				return
			}
		}
		visit(command)
	})
}

func helpOf(command *cobra.Command) string {
	var help strings.Builder
	command.SetOut(&help)
	defer command.SetOut(io.Discard)
	command.HelpFunc()(command, nil)
	return help.String()
}

func TestReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/cli.md"
	want := strings.ReplaceAll(referenceIntro, "~", "`")
	visibleCommands(func(command *cobra.Command) {
		help, _, _ := strings.Cut(helpOf(command), "\nCommon flags:")
		want += fmt.Sprintf("\n## %s\n\n```\n%s\n```\n", command.CommandPath(), strings.TrimSpace(help))
	})
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s is out of date (%v); run go test ./internal/cli -run Reference -update", path, err)
	}
}
