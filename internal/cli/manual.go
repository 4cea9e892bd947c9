package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"example.com/jobtracker/internal/base/version"
)

// manualCommand is for packaging, and so is hidden.
func (a *app) manualCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "manual DIR",
		Short:  "Write a man page for every command",
		Hidden: true,
		Args:   arguments(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			return errors.Join(os.MkdirAll(args[0], 0o755), writeManual(args[0], command.Root()))
		},
	}
}

func pageName(command *cobra.Command) string {
	return strings.ReplaceAll(command.CommandPath(), " ", "-")
}

func writeManual(dir string, command *cobra.Command) error {
	var related []string
	if command.HasParent() {
		related = append(related, pageName(command.Parent()))
	}
	for _, child := range command.Commands() {
		if child.IsAvailableCommand() {
			related = append(related, pageName(child))
			if err := writeManual(dir, child); err != nil {
				return err
			}
		}
	}
	var page strings.Builder
	fmt.Fprintf(&page, ".TH %s 1 \"\" \"jobtracker %s\" \"jobtracker manual\"\n.nh\n.ad l\n.SH NAME\n%s \\- %s\n",
		strings.ToUpper(pageName(command)), version.Version, pageName(command), roff(command.Short))
	section := func(title, text string) {
		text = strings.Trim(text, "\n")
		if text != "" {
			fmt.Fprintf(&page, ".SH %s\n.nf\n%s\n.fi\n", title, roff(text))
		}
	}
	section("SYNOPSIS", command.UseLine())
	section("DESCRIPTION", command.Long)
	section("OPTIONS", command.Flags().FlagUsagesWrapped(72))
	section("EXAMPLES", command.Example)
	fmt.Fprintf(&page, ".SH SEE ALSO\n.BR %s (1)\n", strings.Join(related, " (1),\n.BR "))
	return os.WriteFile(filepath.Join(dir, pageName(command)+".1"), []byte(page.String()), 0o644)
}

// roff keeps text from being read as requests, and keeps hyphens and quotes fit to be pasted into a shell.
func roff(text string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "\n", "\n\\&").Replace(text)
}
