version: v2
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: module=example.com/jobtracker
  # The public services' stubs are internal: they are interfaces, so a new method would break whoever implements one.
  - local: [go, tool, protoc-gen-connect-go]
    out: internal/model
    opt: [module=example.com/jobtracker, simple]
    types: [jobtracker.v1]
  - local: [go, tool, protoc-gen-connect-go]
    out: .
    opt: [module=example.com/jobtracker, simple]
    types: [jobtracker.wire.v1]
