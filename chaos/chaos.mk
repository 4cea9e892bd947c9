SEEDS ?= $(shell seq 1 20)
CHAOS_DURATION ?= 60s
CHAOS_JOBS ?= 2
CHAOS_REPORTS ?= .cache/chaos

.PHONY: chaos chaos-seeds chaos-scenarios chaos-short chaos-mutants

# One after the other, even under make -j: the scenarios hold the cluster to time limits.
chaos: chaos-seeds
	@$(MAKE) --no-print-directory chaos-scenarios

# Odd seeds get three servers and even ones five, and every fifth has no credentials. Each leaves its report in $(CHAOS_REPORTS)/SEED.
chaos-seeds: build
	@mkdir -p "$(CHAOS_REPORTS)"
	@printf '%s\n' $(SEEDS) | xargs -n 1 -P $(CHAOS_JOBS) sh -c ' \
		report="$(CHAOS_REPORTS)/$$1"; \
		if bin/jobtracker chaos --seed $$1 --servers $$((5 - $$1 % 2 * 2)) --insecure=$$(($$1 % 5 == 0)) --duration $(CHAOS_DURATION) --report "$$report" >"$$report.txt" 2>&1; \
		then tail -n 1 "$$report.txt"; else sed -E "/^(starting|running|settling|judging):/d" "$$report.txt"; exit 1; fi' seed

chaos-scenarios:
	go test ./chaos -count 1 -timeout 30m -parallel $(CHAOS_JOBS) -full

chaos-short: build
	bin/jobtracker chaos --seed 1 --duration 20s --report "$(CHAOS_REPORTS)/short"

chaos-mutants:
	go test ./chaos -count 1 -timeout 30m -parallel $(CHAOS_JOBS) -v -run TestTheHarnessCatchesEachMutant -mutants
