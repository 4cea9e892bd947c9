PREFIX ?= /usr/local
VERSION := $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
GOLANGCI_LINT ?= golangci-lint
# 0 gives a static program.
CGO ?= 0

.PHONY: build demo test cover race fuzz bench bench-scale lint generate zones install clean

build:
	CGO_ENABLED=$(CGO) go build -ldflags '-X example.com/jobtracker/internal/base/version.Version=$(VERSION)' -o bin/jobtracker ./cmd/jobtracker

# Three servers and two node managers run a word count, and lose their leader midway. INPUT=path counts your own text.
demo: build
	CGO_ENABLED=$(CGO) go run ./examples/demo -binary bin/jobtracker -input "$(INPUT)"

test:
	go test -timeout 20m ./...

cover:
	internal/test/cover.sh

# The packages that run goroutines of their own, and then whole clusters whose members are built with the detector.
RACE_PACKAGES := ./client/... ./raftnode ./membership ./rpc/admission ./rpc/audit ./chaos/internal/network \
	$(addprefix ./internal/,control/listener control/quota control/storereport daemon/transport executor/... hadoop/mapreduce/... hadoop/yarn/... node/... storage store/...)
RACE_CLUSTERS := PlainJSON|ShippedFiles|Preemption|ADrainHolds|AWebhook|TheArchive|AKilledStreamingJob|WorkOutlivesEveryNodeAndTheLeader$$|RunEndsAsALocal
race:
	go test -race $(RACE_PACKAGES)
	go test -race ./internal/test/e2e -run '$(RACE_CLUSTERS)'

fuzz:
	go test ./fsm -run '^$$' -fuzz FuzzCommand -fuzztime 1m
	go test ./fsm -run '^$$' -fuzz FuzzSnapshot -fuzztime 1m
	go test ./internal/store/segment -run '^$$' -fuzz FuzzScan -fuzztime 1m
	go test ./internal/hadoop/yarn/ipc -run '^$$' -fuzz FuzzConnection -fuzztime 1m -fuzzminimizetime 100x
	go test ./internal/hadoop/yarn/hadoopio -run '^$$' -fuzz FuzzFormats -fuzztime 1m -fuzzminimizetime 100x
	go test ./internal/hadoop/yarn/container -run '^$$' -fuzz FuzzScript -fuzztime 1m -fuzzminimizetime 100x
	go test ./internal/hadoop/yarn/shuffle -run '^$$' -fuzz FuzzFetch -fuzztime 1m -fuzzminimizetime 100x

# BENCH_FLAGS='-svg docs/images/peers.svg' also redraws the chart. BENCH_BEFORE is a jobtracker with no store, to compare with.
bench: build
	go run ./bench/cluster -binary bin/jobtracker $(BENCH_FLAGS)
	go run ./bench/mapreduce -binary bin/jobtracker
	go run ./bench/yarn -binary bin/jobtracker
	go run ./bench/store -binary bin/jobtracker -before "$(BENCH_BEFORE)"
	go run ./bench/workflow -binary bin/jobtracker

bench-scale: build
	go run ./bench/scale -nodes 1000 -jobs 100000
	go run ./bench/scale -nodes 10000 -jobs 1000000
	go run ./bench/scale -soak -nodes 100 -jobs 2500000

# The linter's cache holds absolute paths. Shared with another checkout, it reports that one's files, and misses their nolint comments.
lint:
	go vet -tags interop,browser,upgrade ./...
	GOLANGCI_LINT_CACHE="$(CURDIR)/.cache/golangci-lint" $(GOLANGCI_LINT) run --build-tags interop,browser,upgrade ./...
	ruff check --no-cache .

# After a change to a .proto file. Needs buf.
generate:
	buf lint
	buf generate

# Renews the time zones that are built in, from those of the Go in use. Name their release in internal/model/calendar/zones.go.
zones:
	install -m 644 "$$(go env GOROOT)/lib/time/zoneinfo.zip" internal/model/calendar/zones.zip

install: build
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 bin/jobtracker "$(DESTDIR)$(PREFIX)/bin/jobtracker"

clean:
	rm -rf bin dist

include chaos/chaos.mk
include bench/peers.mk
include interop/interop.mk
include deploy/deploy.mk
include internal/server/web/web.mk
include internal/test/compat/compat.mk
