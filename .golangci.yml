version: "2"
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nolintlint, unconvert, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
    rules:
      # It cannot follow a response through a test's generic must().
      - {path: _test\.go, linters: [bodyclose]}
formatters:
  enable: [gofmt]
