CARGO := hack/cargo
SCRIPTS := .ci/run $(shell find hack -maxdepth 1 -type f) $(wildcard deploy/debian/*)
# Tests that read outside data are ignored unless TRUEUP_DATA names its folder.
WITH_DATA := $(if $(TRUEUP_DATA),--include-ignored)

.PHONY: help demo test test-unit sim test-systemd lint soak bench image dist setup
.NOTPARALLEL:

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' Makefile

demo: ## Watch trueup work on a local cluster (root), or on yours with DEMO_CONTEXT=NAME
	@hack/demo

test: setup test-unit ## Run the unit tests, then the end-to-end tests on local clusters (root)
	hack/released
	$(CARGO) test --locked --test e2e -- --test-threads 5 --exact --skip faults_seeded::soak $(WITH_DATA)

test-unit: ## Run the tests that need no cluster and no root
	$(CARGO) test --locked --lib --bins --test structure --test sim -- $(WITH_DATA)

sim: ## Run 10,000 simulated fault schedules, or SEEDS=N of them from FIRST_SEED=N
	SEEDS=$(or $(SEEDS),10000) $(CARGO) test --locked --profile sim --package trueup-core --test sim -- --nocapture no_schedule

test-systemd: setup ## Run the systemd unit under a real systemd (root, cgroup2 and overlayfs)
	$(CARGO) build --locked
	hack/under-systemd target/debug/trueup

lint: ## Run rustfmt, clippy and shellcheck
	@hack/setup lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	shellcheck --external-sources $(SCRIPTS)

soak: setup ## Converge through 200 injected faults (root)
	TRUEUP_SOAK_FAULTS=200 $(CARGO) test --locked --test e2e -- --exact faults_seeded::soak --nocapture --include-ignored

bench: setup ## Measure trueup on local clusters (root)
	$(CARGO) build --release --locked
	@hack/setup bench
	python3 hack/bench

image: ## Build the container image, as an archive in target/dist
	@hack/setup image
	@hack/image

dist: ## Build a tarball and a .deb in target/dist
	@hack/setup dist
	@hack/dist

setup: ## Install what the tests need, from apt and conda-forge (root)
	@hack/setup test
