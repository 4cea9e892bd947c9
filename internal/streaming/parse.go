package streaming

// Parse reads args, resolving relative paths against cwd.
func Parse(args []string, cwd string) (*Command, error) { return nil, fail(ExitFailed, "not built") }
