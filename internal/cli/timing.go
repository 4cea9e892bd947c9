package cli

import (
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// timingProfile is the timers for a kind of network. Its zero value leaves every default as it is.
type timingProfile struct {
	probeInterval time.Duration
	// defaults are for flags that only a server has.
	defaults map[string]string
}

// The timers stretch together: gossip must be able to find a node dead within the node's grace.
var timingProfiles = map[string]timingProfile{
	"lan": {},
	"wan": {4 * time.Second, map[string]string{"election-timeout": "1s", "node-grace": "80s"}},
}

// applyTiming sets the timers that have no setting of their own.
func (d *daemon) applyTiming(flags *pflag.FlagSet) error {
	profile, known := timingProfiles[strings.ToLower(d.timing)]
	if !known {
		return usageError("--timing is lan or wan, not %q", d.timing)
	}
	*d.probeInterval = profile.probeInterval
	for name, value := range profile.defaults {
		if flag := flags.Lookup(name); flag != nil && !flag.Changed {
			if err := flags.Set(name, value); err != nil {
				return err
			}
			d.sources[name] = "timing"
		}
	}
	return nil
}
