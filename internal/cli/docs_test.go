package cli

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/jobtracker/internal/hadoop/streaming"
	"example.com/jobtracker/internal/test/docstest"
)

func findCommand(args []string) (*cobra.Command, []string, error) {
	root := (&app{}).rootCommand()
	root.SetUsageFunc(printUsage)
	root.InitDefaultCompletionCmd()
	command, rest, err := root.Find(args)
	command.InitDefaultHelpFlag()
	if err == nil && !command.Runnable() && len(rest) > 0 && !strings.HasPrefix(rest[0], "-") {
		err = subcommandOnly(command, rest)
	}
	return command, rest, err
}

// parseOnly does what the program does with a command line before it runs it.
func parseOnly(t *testing.T, args []string) error {
	command, rest, err := findCommand(args)
	switch {
	case err != nil:
		return err
	case command.Name() == "streaming":
		if rest, err = takeOwnFlags(command.Flags(), rest); err == nil {
			_, err = streaming.Parse(rest, t.TempDir())
		}
		if streaming.ExitStatus(err) == streaming.ExitNotFound {
			return nil
		}
		return err
	case command.Name() == "hadoop":
		return checkWords(args)
	}
	if err := command.ParseFlags(rest); err != nil {
		return err
	}
	if err := command.ValidateArgs(command.Flags().Args()); err != nil {
		return err
	}
	return command.ValidateFlagGroups()
}

// checkWords checks the commands and flags in a part of a command line, whose values may be placeholders.
func checkWords(args []string) error {
	command, rest, err := findCommand(args)
	if err != nil {
		return err
	}
	if command.Name() == "hadoop" {
		if len(rest) > 0 && !regexp.MustCompile(`(?m)(^  |\[)`+regexp.QuoteMeta(rest[0])+` `).MatchString(helpOf(command)) {
			return fmt.Errorf("unknown command %q", rest[0])
		}
		return nil
	}
	for _, word := range rest {
		if word == "--" {
			break
		}
		word, _, _ = strings.Cut(word, "=")
		if name, long := strings.CutPrefix(word, "--"); long && command.Flags().Lookup(name) == nil ||
			len(word) == 2 && word[0] == '-' && !command.DisableFlagParsing && command.Flags().ShorthandLookup(word[1:]) == nil {
			return fmt.Errorf("unknown flag %s", word)
		}
	}
	return nil
}

func parseScript(t *testing.T, where, script string) (calls int) {
	for _, args := range docstest.Calls(t, script, "jobtracker") {
		if calls++; parseOnly(t, args) != nil {
			t.Errorf("%s: jobtracker %q: %v", where, args, parseOnly(t, args))
		}
	}
	return calls
}

func TestEveryHelpHasExamplesThatParse(t *testing.T) {
	examples := regexp.MustCompile(`(?m)^Examples?:\n((?: .*\n)+)`)
	visibleCommands(func(command *cobra.Command) {
		if found := examples.FindStringSubmatch(helpOf(command)); found == nil || parseScript(t, command.CommandPath(), found[1]) == 0 {
			t.Errorf("the help of %s has no example", command.CommandPath())
		}
	})
}

func TestTheManualNamesRealCommandsAndFlags(t *testing.T) {
	flags, commands := []string{"help"}, []string{"jobtracker"}
	visibleCommands(func(command *cobra.Command) {
		command.Flags().VisitAll(func(flag *pflag.Flag) { flags = append(flags, flag.Name) })
		// A bare "yarn" is Hadoop's own command.
		if command.HasParent() && !command.Parent().HasParent() && command.Name() != "yarn" {
			commands = append(commands, command.Name())
		}
	})
	for _, page := range docstest.Pages(t) {
		for _, block := range page.Blocks {
			if block.Language == "sh" {
				parseScript(t, page.Path, block.Text)
			}
		}
		// Sentences shorten a command to "job why", or to a flag alone.
		for _, span := range page.Spans {
			words := strings.Fields(span)
			if len(words) > 1 && slices.Contains(commands, words[0]) {
				if words[0] == "jobtracker" {
					words = words[1:]
				}
				if err := checkWords(words); err != nil {
					t.Errorf("%s: %s: %v", page.Path, span, err)
				}
			} else if strings.HasPrefix(span, "--") {
				for _, flag := range regexp.MustCompile(`--([a-z][\w-]*)`).FindAllStringSubmatch(span, -1) {
					if !slices.Contains(flags, flag[1]) {
						t.Errorf("%s: no command has %s", page.Path, flag[0])
					}
				}
			}
		}
	}
}

func TestWrongCommandLinesDoNotParse(t *testing.T) {
	for _, script := range []string{
		"jobtracker stauts", "jobtracker job cancel 1", "id=$(jobtracker submit --memroy 1G -- true)", "jobtracker job show",
		"ssh host runuser -- jobtracker cluster restore - --dir x", "jobtracker submit --memory 512 -- true",
		"jobtracker streaming -input a -output b -maper cat", "jobtracker hadoop ls",
	} {
		if calls := docstest.Calls(t, script, "jobtracker"); len(calls) != 1 || parseOnly(t, calls[0]) == nil {
			t.Errorf("%s passed, as %q", script, calls)
		}
	}
}
