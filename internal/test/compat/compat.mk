.PHONY: compat pin released test-upgrade

SURFACE := internal/test/compat/testdata/surface

# The protocol and the stored messages, against the pinned ones. Needs buf. `make test` holds the other promises.
compat:
	buf breaking api --against $(SURFACE)/api.binpb
	buf breaking internal/model/proto --against $(SURFACE)/stored.binpb --exclude-imports

# Makes a promise of every public name that is new. It refuses to drop one.
pin: compat
	go test ./internal/test/compat ./internal/cli -run 'Holds?$$' -pin
	buf build api --exclude-source-info -o $(SURFACE)/api.binpb
	buf build internal/model/proto --path internal/model/proto/jobtracker --exclude-source-info -o $(SURFACE)/stored.binpb

# The release of cluster version 1, built from git history.
RELEASE := ad72815
RELEASED := $(CURDIR)/.cache/released/$(RELEASE)

released: $(RELEASED)/jobtracker

$(RELEASED)/jobtracker:
	@git cat-file -e $(RELEASE) 2>/dev/null || { echo "this checkout lacks commit $(RELEASE); run: git fetch --unshallow" >&2; exit 1; }
	mkdir -p $(RELEASED)/source
	git archive $(RELEASE) | tar -x -C $(RELEASED)/source
	go build -C $(RELEASED)/source -buildvcs=false -ldflags '-w -X example.com/jobtracker/internal/version.Version=$(RELEASE)' -o $@ ./cmd/jobtracker
	rm -r $(RELEASED)/source

# The release's servers, nodes, supervisors and clients beside this checkout's.
test-upgrade: released
	RELEASED_JOBTRACKER=$(RELEASED)/jobtracker go test -tags upgrade -run Release $(UPGRADE_FLAGS) ./internal/test/e2e
