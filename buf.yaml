version: v2
modules:
  - path: api
  - path: internal/proto
lint:
  use: [BASIC]
breaking:
  use: [WIRE_JSON]
