# What .ci/install put in place comes ahead of the system's.
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/cleanslate
export PATH := $(if $(KUBERNETES),$(CACHE)/kubernetes-$(KUBERNETES)/bin:)$(CACHE)/bin:$(PATH):/usr/sbin:/sbin
# The linter's cache holds absolute paths, so two checkouts must not share one.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/.lint-cache

VERSION ?= $(shell git describe --tags --match 'v*' 2>/dev/null || echo v0.0.0-devel)
LDFLAGS := -s -w -X main.version=$(VERSION)
PLATFORMS ?= linux/amd64 linux/arm64
PLUGIN_PLATFORMS ?= $(foreach os,linux darwin windows,$(os)/amd64 $(os)/arm64)
# The krew manifest points at this repository's releases.
HOMEPAGE ?= https://github.com/cleanslate-csi/cleanslate
# For a shell loop whose variable is platform.
CROSS_BUILD = CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform\#*/} go build -trimpath -ldflags '$(LDFLAGS)'
FUZZTIME ?= 30s

# SLOW=1 adds the slowest tests to a suite. RUN=REGEXP picks tests by name,
# and SUITES the packages of test-nfs.
# KERNEL=6.1 picks the guests' Linux, NFS_SERVER=ganesha the server of sanity/nfs,
# and KUBERNETES=1.30 the cluster's version.
export CLEANSLATE_KERNEL ?= $(KERNEL)
export CLEANSLATE_NFS_SERVER ?= $(NFS_SERVER)
TAGS = $(1)$(if $(SLOW),$(comma)slow)
comma := ,
# gotestsum ends with each skipped test and what it lacked.
GOTEST = go tool gotestsum --format=$(or $(FORMAT),pkgname) $(if $(RESULTS),--jsonfile=$(RESULTS)/$@.json) $(AFTER) -- \
	-count=1 -timeout=$(if $(SLOW),4h,1h) $(if $(RUN),-run='$(RUN)')
# suites gives the packages that have tests only with a build tag.
suites = $(sort $(dir $(shell grep -rlE '^//go:build .*\b$(1)\b' --include='*_test.go' ./sanity)))

.PHONY: help build cross test test-bare test-nfs test-cluster test-e2e cluster-up kind bench soak fuzz lint update dist

help: ## List these targets
	@awk -F':.*## ' '/^[a-z-]+:.*## /{printf "  %-14s%s\n", $$1, $$2}' Makefile

build: ## Build bin/cleanslate and the plugin, bin/kubectl-cleanslate
	rm -f bin/kubectl-cleanslate # it may be a link to cleanslate
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/cleanslate ./cmd/kubectl-cleanslate

cross: PLUGIN_PLATFORMS = darwin/arm64 windows/amd64
cross: ## Build the plugin for macOS and Windows, in bin/OS/ARCH
	set -e; for platform in $(PLUGIN_PLATFORMS); do \
		$(CROSS_BUILD) -o bin/$$platform/ ./cmd/kubectl-cleanslate; done

test: AFTER = --post-run-command=.ci/explain-skips
test: ## Run the tests that need only this machine; as root they use real mounts
	$(GOTEST) -tags=$(call TAGS,host) ./...

test-bare: ## Run them with the optional tools hidden, as an ordinary user and as root
	.ci/test-bare user RUN='$(RUN)' FORMAT=$(FORMAT)
	.ci/test-bare root RUN='$(RUN)' FORMAT=$(FORMAT)

test-nfs: ## Run NFS, LVM, encryption and power cuts in QEMU guests
	$(GOTEST) -p=2 -tags=$(call TAGS,lab) $(or $(SUITES),$(call suites,lab))

test-cluster: ## Run the chart on a real Kubernetes cluster of QEMU guests
	$(if $(KUBERNETES),.ci/install kubernetes $(KUBERNETES))
	$(GOTEST) -parallel=4 -tags=$(call TAGS,cluster) ./sanity/cluster/

test-e2e: ## Run Kubernetes' own storage suite on that cluster, for each class or for CLASS
	go test -count=1 -v -timeout=6h -tags=cluster,e2e -run='TestKubernetesStorageSuite$(if $(CLASS),/^$(CLASS)$$)' ./sanity/cluster/ -focus='$(RUN)'

cluster-up: ## Start that cluster to try things in
	$(if $(KUBERNETES),.ci/install kubernetes $(KUBERNETES))
	go run ./sanity/cluster-up

kind: ## Build the image, load it into the kind cluster KIND_CLUSTER, and install the chart
	deploy/install-on-kind "$$KIND_CLUSTER"

bench: ## Measure the driver against fio, shred and rm
	go test -count=1 -v -timeout=2h -tags=bench $(if $(RUN),-run='$(RUN)') ./sanity/bench/
	$(if $(RUN),,go test -count=1 -v -tags=cluster,bench -run=TestAmongManyPVs ./sanity/cluster/)

soak: ## Run the long model test, with the race detector
	GOFLAGS="$(GOFLAGS) -race" go test -count=1 -v -timeout=4h -tags=slow ./sanity/model/

fuzz: ## Fuzz each parser for FUZZTIME
	@set -e; grep -rHoE '^func Fuzz\w+' --include='*_test.go' . | while IFS=': ' read -r file _ name; do \
		echo "$$name"; go test -run='^$$' -fuzz="^$$name$$" -fuzztime=$(FUZZTIME) "$$(dirname "$$file")"; done

lint: ## Vet and lint all code, and check go.mod and the workflows
	go mod tidy -diff
	go vet ./...
	golangci-lint run ./...
	actionlint

update: ## Write again all that is generated; make test checks that it is current
	go generate ./deploy
	go test -count=1 ./sanity/compat/ -run=TestNothingThatWasOfferedHasGone -update

dist: ## Build the release archives, the krew manifest and the packaged chart in dist/
	rm -rf dist && mkdir dist
	set -e; for platform in $(PLATFORMS); do \
		name=cleanslate_$(VERSION)_$$(echo $$platform | tr / _); mkdir dist/$$name; \
		$(CROSS_BUILD) -o dist/$$name/cleanslate ./cmd/cleanslate; \
		ln -s cleanslate dist/$$name/kubectl-cleanslate; ln -s cleanslate dist/$$name/kubectl_complete-cleanslate; \
		cp LICENSE README.md dist/$$name; tar -C dist -czf dist/$$name.tar.gz $$name; rm -r dist/$$name; done
	set -e; for platform in $(PLUGIN_PLATFORMS); do \
		$(CROSS_BUILD) -o dist/plugin/$$platform/ ./cmd/kubectl-cleanslate; done
	.ci/pack-plugin dist $(VERSION) $(HOMEPAGE) && rm -r dist/plugin
	helm package deploy/chart --destination dist --version $(VERSION:v%=%) --app-version $(VERSION)
