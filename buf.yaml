version: v2
modules:
  - path: api
    # Its names become Go's and JSON's.
    breaking:
      use: [PACKAGE]
  - path: internal/model/proto
lint:
  use: [BASIC]
  # Hadoop fixes these numbers, and its clients refuse a message that lacks a required field.
  ignore_only:
    ENUM_FIRST_VALUE_ZERO: [internal/model/proto/hadoop]
    FIELD_NOT_REQUIRED: [internal/model/proto/hadoop]
breaking:
  use: [WIRE]
