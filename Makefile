# Each target first installs what it lacks: see scripts/setup.sh.

DROPGATE_CHAOS_SEEDS ?= 1-50
BINARY ?= target/pgo/dropgate
# One set of flags for tests and lints, so that they share a build.
FLAGS = --locked --features kafka
VENV = target/venv/bin
# The project's files that match the given patterns, committed or not.
files = $(wildcard $(shell git ls-files --cached --others --exclude-standard -- $(1)))

.PHONY: help demo oscar test bench chaos simulate mutants lint release deb image check-install check-packages

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 15

demo: ## Run a demo shop with an open sale; ARGS='--crowd 5000' adds buyers
	@scripts/setup.sh build
	cargo run --locked --profile demo -- demo $(ARGS)

oscar: ## Run a django-oscar shop with a drop
	@scripts/setup.sh oscar
	cargo build --locked
	examples/oscar/run.sh

test: ## Run every test, on real servers and a real browser
	@scripts/setup.sh test
	cargo test $(FLAGS)
	npm test

bench: ## Measure against nginx and HAProxy; needs a quiet machine
	@scripts/setup.sh bench
	cargo bench $(FLAGS) --bench gateway -- $(ARGS)

chaos: ## Sell through a fleet while its parts fail, once for each seed; DROPGATE_CHAOS_JOBS at a time
	@scripts/setup.sh chaos
	DROPGATE_CHAOS_SEEDS=$(DROPGATE_CHAOS_SEEDS) cargo test $(FLAGS) --test suite chaos -- --nocapture

simulate: ## Run the site's admission against simulated origins, over 100 seeds
	DROPGATE_SEEDS=100 cargo test $(FLAGS) --config 'profile.dev.package.dropgate.opt-level=1' --test suite admission::

mutants: ## Show that the chaos run fails when a safeguard is taken out
	@scripts/setup.sh chaos
	scripts/mutants.sh

lint: ## Check the format and lint the Rust, Lua, shell, Python and JavaScript
	@scripts/setup.sh lint
	cargo fmt --all --check
	cargo clippy $(FLAGS) --all-targets -- -D warnings
	luacheck --quiet --no-color $(call files,'*.lua')
	shellcheck $(call files,'*.sh' .ci/run 'scripts/debian/p*')
	$(VENV)/ruff check .
	$(VENV)/ruff format --check $(call files,'*.py')
	$(VENV)/mypy --strict --cache-dir target/mypy examples
	npm run lint

release: ## Build target/pgo/dropgate, with profile-guided optimisation
	@scripts/setup.sh release
	scripts/pgo.sh $(FLAGS)

deb: release ## Build a Debian package in target/debian
	@scripts/setup.sh deb
	scripts/deb.sh target/pgo/dropgate

image: release ## Build an OCI image in target/image
	@scripts/setup.sh image
	scripts/image.sh target/pgo/dropgate

check-install: release ## Install from git, from the crate, from the .deb and as an image, and run a sale with each
	@scripts/setup.sh check-install
	scripts/check-install.sh
	$(MAKE) check-packages

check-packages: ## Only the .deb, the image and the Helm chart, with the binary that BINARY names
	@scripts/setup.sh check-packages
	scripts/check-deb.sh $(BINARY)
	scripts/check-image.sh $(BINARY)
	scripts/check-chart.sh
