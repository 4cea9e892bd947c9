// Package version names this build.
package version

import "runtime/debug"

// Version is set by the Makefile, from git. After a plain go build or go install it is the module's version, if Go recorded one.
var Version = "dev"

func init() {
	if info, ok := debug.ReadBuildInfo(); ok && Version == "dev" && info.Main.Version != "" && info.Main.Version != "(devel)" {
		Version = info.Main.Version
	}
}
