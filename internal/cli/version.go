package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/version"
)

func (a *app) versionCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "version",
		Short:   "Print this program's version",
		Example: "  jobtracker version",
		Args:    arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			if a.json {
				return writeJSON(a.stdout, object{{"version", version.Version}, {"protocol", api.ProtocolVersion}, {"go", runtime.Version()}, {"platform", platform}})
			}
			_, err := fmt.Fprintf(a.stdout, "jobtracker %s (protocol %d, %s, %s)\n", version.Version, api.ProtocolVersion, runtime.Version(), platform)
			return err
		},
	}
	a.jsonFlag(command.Flags())
	return command
}
