LINUX_ARCHS ?= amd64 arm64
MACOS_ARCHS ?= arm64 amd64
RELEASE_BUILD = CGO_ENABLED=0 go build -ldflags '-s -w -X example.com/jobtracker/internal/base/version.Version=$(VERSION)'

.PHONY: package macos test-deployment test-cgroup2 check-deploy

# A tarball and a .deb for each architecture, in dist/. Needs dpkg-deb and GNU tar.
package: build
	@set -e; for arch in $(LINUX_ARCHS); do \
		echo "building for linux/$$arch"; \
		GOOS=linux GOARCH=$$arch $(RELEASE_BUILD) -o dist/linux-$$arch/jobtracker ./cmd/jobtracker; \
		NATIVE=bin/jobtracker deploy/package.sh dist/linux-$$arch/jobtracker $(VERSION) $$arch \
			dist/jobtracker_$(VERSION)_$$arch.deb dist/jobtracker_$(VERSION)_linux_$$arch.tar.gz; \
	done
	cd dist && sha256sum *.deb *.tar.gz >SHA256SUMS

# The client and the local runner.
macos:
	@set -e; for arch in $(MACOS_ARCHS); do \
		echo "building dist/darwin-$$arch/jobtracker"; \
		GOOS=darwin GOARCH=$$arch $(RELEASE_BUILD) -o dist/darwin-$$arch/jobtracker ./cmd/jobtracker; \
	done

# Follows docs/deployment.md on five hosts made of namespaces. Needs root, on Debian or Ubuntu.
test-deployment: released
	RELEASED_JOBTRACKER=$(RELEASED)/jobtracker go test ./deploy -count 1 -timeout 20m -v -run TestFollowThePage -hosts

# Runs cgroup v2 and the systemd units in a guest. Needs qemu, cpio and systemd's programs; KERNEL=path names a kernel.
test-cgroup2:
	go build -o .cache/cgroup2/jobtracker ./cmd/jobtracker
	go test -c -o .cache/cgroup2/executor.test ./internal/executor
	deploy/cgroup2/boot.sh .cache/cgroup2

# Needs promtool, docker-compose and kubernetes-validate.
check-deploy:
	promtool check config --syntax-only deploy/monitoring/prometheus.yaml
	promtool test rules deploy/testdata/alerts-test.yaml
	docker-compose -f deploy/containers/compose.yaml config --quiet
	kubernetes-validate --strict deploy/containers/kubernetes.yaml
