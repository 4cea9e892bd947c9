.PHONY: compat pin

SURFACE := internal/compat/testdata/surface

# The protocol and the stored messages, against the pinned ones. Needs buf. `make test` holds the other promises.
compat:
	buf breaking api --against $(SURFACE)/api.binpb
	buf breaking internal/proto --against $(SURFACE)/stored.binpb --exclude-imports

# Makes a promise of every public name that is new. It refuses to drop one.
pin: compat
	go test ./internal/compat ./internal/cli -run 'Holds?$$' -pin
	buf build api --exclude-source-info -o $(SURFACE)/api.binpb
	buf build internal/proto --path internal/proto/jobtracker --exclude-source-info -o $(SURFACE)/stored.binpb
