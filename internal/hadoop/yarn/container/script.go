package container

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

// addOpens asks the container's own Java, which may not be the node's. Java 8 has no modules, and refuses these options.
const addOpens = `$(if [ -e "$JAVA_HOME/lib/modules" ]; then echo --add-opens=java.base/java.lang=ALL-UNNAMED ` +
	`--add-exports=java.base/sun.net.dns=ALL-UNNAMED --add-exports=java.base/sun.net.util=ALL-UNNAMED; fi)`

var (
	shellName = lazy.Regexp(`^[A-Za-z_][A-Za-z0-9_]*$`)
	mention   = lazy.Regexp(`\$\{?#?([A-Za-z_][A-Za-z0-9_]*)`)
)

// scriptFor writes values and commands between double quotes as they are: YARN's contract is that they are shell text,
// and frameworks quote for exactly this form.
func scriptFor(spec *yarnpb.ContainerLaunchContext, fixed map[string]string, logDir string) (string, error) {
	if len(spec.Command) == 0 {
		return "", errors.New("the launch context has no command")
	}
	expand := strings.NewReplacer("<LOG_DIR>", logDir, "<CPS>", ":", "<ADD_OPENS>", addOpens, "{{", "$", "}}", "").Replace
	values := map[string]string{}
	for _, entry := range spec.Environment {
		if !shellName().MatchString(entry.GetKey()) {
			return "", fmt.Errorf("cannot set the variable %.80q: a name has only letters, digits and underscores, and starts with no digit", entry.GetKey())
		}
		if _, isFixed := fixed[entry.GetKey()]; !isFixed {
			values[entry.GetKey()] = expand(entry.GetValue())
		}
	}
	var script strings.Builder
	script.WriteString("#!" + bash + "\nset -o pipefail -e\n")
	// Each variable follows those that it mentions.
	var export func(name string)
	export = func(name string) {
		value, pending := values[name]
		if !pending {
			return
		}
		delete(values, name)
		for _, match := range mention().FindAllStringSubmatch(value, -1) {
			export(match[1])
		}
		script.WriteString("export " + name + `="` + value + "\"\n")
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		export(name)
	}
	script.WriteString("exec " + bash + ` -c "` + expand(strings.Join(spec.Command, " ")) + "\"\n")
	return script.String(), nil
}
