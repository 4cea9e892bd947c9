package hadoopcli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/hadoopconf"
)

const umaskSetting = "fs.permissions.umask-mode"

// genericOptions are those that come before a command of `hadoop fs`.
type genericOptions struct {
	defaultFS string
	settings  map[string]string
}

// readGenericOptions takes -conf, -fs and -D, which count for more in that order, and returns what follows them.
func readGenericOptions(args []string) (o genericOptions, rest []string, err error) {
	given := map[string][]string{}
	for len(args) > 0 && (args[0] == "-fs" || args[0] == "-conf" || strings.HasPrefix(args[0], "-D")) {
		option := args[0]
		if attached, ok := strings.CutPrefix(option, "-D"); ok && attached != "" {
			given["-D"], args = append(given["-D"], attached), args[1:]
		} else if len(args) == 1 {
			return o, nil, fmt.Errorf("%s needs a value", option)
		} else {
			given[option], args = append(given[option], args[1]), args[2:]
		}
	}
	o.settings = map[string]string{}
	for _, file := range given["-conf"] {
		properties, err := hadoopconf.ReadFile(file)
		if err != nil {
			return o, nil, fmt.Errorf("-conf: %w", err)
		}
		for _, p := range properties {
			if p.Value != "" {
				o.set(p.Name, p.Value)
			}
		}
	}
	for _, url := range given["-fs"] {
		o.defaultFS = url
	}
	for _, pair := range given["-D"] {
		name, value, found := strings.Cut(pair, "=")
		if !found {
			return o, nil, fmt.Errorf("-D %.100s is not NAME=VALUE", name)
		}
		if storage.KindOf(name) == storage.NotForStorage && name != trashSetting && !isDefaultFS(name) {
			return o, nil, fmt.Errorf("-D %s is not supported: it would have no effect here", name)
		}
		o.set(name, value)
	}
	return o, args, nil
}

func isDefaultFS(name string) bool {
	return slices.Contains([]string{"fs.defaultFS", "fs.default.name"}, name)
}

func (o *genericOptions) set(name, value string) {
	if isDefaultFS(name) {
		o.defaultFS = strings.TrimSpace(value)
	} else {
		o.settings[name] = value
	}
}

// connect gives the shell its clients and its default file system.
func (s *shell) connect(o genericOptions) error {
	reader := &storage.Client{Settings: o.settings}
	conf, err := reader.HadoopConfig()
	if err != nil {
		return err
	}
	// A client takes the umask for local files only from its own settings.
	o.settings[umaskSetting] = conf.Get(umaskSetting)
	s.client, s.private = &storage.Client{Settings: o.settings}, &storage.Client{Settings: o.settings, Umask: 0o077}
	configured, err := s.client.DefaultFS()
	s.defaultFS = cmp.Or(o.defaultFS, configured)
	if o.defaultFS != "" {
		return nil
	}
	return err
}
