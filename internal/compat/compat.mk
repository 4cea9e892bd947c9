.PHONY: compat pin

PINNED_PROTOS := internal/compat/testdata/surface/protos.binpb

# The protocol and the stored messages, against the pinned ones. Needs buf. `make test` holds the other promises.
compat:
	buf breaking api --against $(PINNED_PROTOS) --limit-to-input-files
	buf breaking internal/proto --against $(PINNED_PROTOS) --limit-to-input-files

# Makes a promise of every public name that is new. It refuses to drop one.
pin: compat
	go test ./internal/compat ./internal/cli -run 'Holds?$$' -pin
	buf build --exclude-source-info -o $(PINNED_PROTOS)
