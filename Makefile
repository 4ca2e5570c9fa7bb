SHELL := bash
PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
# With QFAAS_BIN_DIR, the targets that use this take the binaries in that folder and build nothing.
BINARIES := $(or $(QFAAS_BIN_DIR),$(TARGET_DIR)/release)
VENV := .venv/bin
NODE_BIN := chainlib-node/node_modules/.bin

# Finds a Rust or a Node that scripts/setup.sh has only just installed.
export PATH := $(CURDIR)/.node/bin:$(or $(CARGO_HOME),$(HOME)/.cargo)/bin:$(PATH)

.PHONY: help demo build install dist test lint compare bench

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: build ## Build, then call a chain of six Python functions over QUIC
	@QFAAS_BIN_DIR="$(TARGET_DIR)/release" python3 scripts/demo.py

build: ## Build qfaas and qfaas-handler in target/release
	@scripts/setup.sh build
	@test -x "$(TARGET_DIR)/release/qfaas" || echo "The first build takes about 20 minutes on 2 cores."
	cargo build --workspace --release --locked

install: build ## Put both in PREFIX/bin (~/.local, or /usr/local for root)
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install "$(TARGET_DIR)/release/qfaas" "$(TARGET_DIR)/release/qfaas-handler" "$(DESTDIR)$(PREFIX)/bin"
	@[[ ":$$PATH:" == *":$(PREFIX)/bin:"* ]] || echo "Add $(PREFIX)/bin to your PATH."

dist: export QFAAS_COMMIT ?= $(shell git rev-parse HEAD 2>/dev/null)
dist: $(if $(QFAAS_BIN_DIR),,build) ## Put the release archive, the wheel and the npm package in target/dist
	@scripts/setup.sh dist
	$(VENV)/python scripts/dist.py --binaries "$(BINARIES)" --target "$(TARGET_DIR)"

.PHONY: test-release data-folder

test-release: dist ## Have each of those, and installs from git by pip, npm and cargo, run a chain
	QFAAS_DIST_DIR="$(TARGET_DIR)/dist" $(VENV)/pytest tests/test_release.py tests/cargo_install.py

data-folder: ## Write this version's data folder, which later versions must open, to tests/data_folders
	@scripts/setup.sh dist
	$(if $(QFAAS_BIN_DIR),,cargo build --workspace --locked)
	QFAAS_BIN_DIR="$(or $(QFAAS_BIN_DIR),$(TARGET_DIR)/debug)" $(VENV)/python tests/write_data_folder.py

test: ## Run the Rust tests, then the black-box tests on the debug binaries
	@scripts/setup.sh test
	@test -x "$(TARGET_DIR)/debug/qfaas" || echo "The first build takes up to 15 minutes on 2 cores."
	cargo test --workspace --locked
	cargo build --workspace --locked
	QFAAS_BIN_DIR="$(TARGET_DIR)/debug" $(VENV)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: images test-kubernetes

images: $(if $(QFAAS_BIN_DIR),,build) ## Build the chart's images, and push them to REGISTRY=ghcr.io/you
	@$(if $(REGISTRY),scripts/setup.sh images)
	@python3 scripts/images.py --binaries "$(BINARIES)" --output "$(TARGET_DIR)/images" \
		--registry "$(REGISTRY)" --tag "$(TAG)" $(if $(filter 1 true yes,$(INSECURE)),--insecure)

test-kubernetes: ## As root: install the chart on a real one-node cluster, and test it there
	@scripts/setup.sh test && scripts/setup.sh images && scripts/setup.sh envoy && scripts/setup-cluster.sh
	@$(MAKE) --no-print-directory envoy-filter
	cargo build --workspace --locked
	QFAAS_BIN_DIR="$(TARGET_DIR)/debug" $(VENV)/pytest tests/kubernetes

.PHONY: test-containers
test-containers: ## As root: run real images under crun, runc and gVisor, in namespaces of their own
	@scripts/setup.sh containers
	cargo build --workspace --locked
	QFAAS_BIN_DIR="$(TARGET_DIR)/debug" $(VENV)/python tests/containers/rig.py $(VENV)/pytest tests/containers

# scripts/setup.sh puts a Rust for WebAssembly in .venv where rustup can't add that target.
FILTER_CARGO = cd deploy/envoy/filter && PATH="$(CURDIR)/.venv/rust-wasm/bin:$$PATH" CARGO_TARGET_DIR=target cargo
WASM := wasm32-unknown-unknown

.PHONY: envoy-filter test-envoy lint-envoy

envoy-filter: ## Build deploy/envoy/qfaas_envoy_filter.wasm
	@scripts/setup.sh wasm
	$(FILTER_CARGO) build --release --locked --target $(WASM)
	cp deploy/envoy/filter/target/$(WASM)/release/qfaas_envoy_filter.wasm deploy/envoy/

test-envoy: envoy-filter ## Test the filter, then the configuration in a real Envoy
	@scripts/setup.sh envoy
	$(FILTER_CARGO) test --locked
	cargo build --workspace --locked
	QFAAS_BIN_DIR="$(TARGET_DIR)/debug" $(VENV)/pytest tests/envoy

lint-envoy:
	@scripts/setup.sh wasm
	$(FILTER_CARGO) fmt --check
	$(FILTER_CARGO) clippy --locked --all-targets -- -D warnings
	$(FILTER_CARGO) clippy --locked --target $(WASM) -- -D warnings

.PHONY: fuzz
fuzz: ## Fuzz each parser for SECONDS_EACH=20, or those in ONLY=duration,pipeline
	@scripts/setup.sh fuzz
	scripts/fuzz.sh "$(or $(SECONDS_EACH),20)" "$(ONLY)"

lint: ## Check formatting, lints and types
	@scripts/setup.sh lint
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	@$(MAKE) --no-print-directory lint-envoy
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy
	npm --prefix chainlib-node run --silent check
	$(NODE_BIN)/tsc --project dashboard
	$(NODE_BIN)/prettier --log-level warn --print-width 120 --check dashboard
	$(NODE_BIN)/eslint --config chainlib-node/eslint.config.mjs --max-warnings 0 .
	shellcheck $(wildcard scripts/*.sh bench/*.sh .ci/run)

compare: $(if $(QFAAS_BIN_DIR),,build) ## Compare QUIC, TLS and TCP, and write target/compare.html
	@mkdir -p "$(TARGET_DIR)"
	"$(BINARIES)/qfaas" loadtest compare --report "$(TARGET_DIR)/compare.html"

bench: $(if $(QFAAS_BIN_DIR),,build) ## Measure each target, or ONLY=nginx,loss; SKIP=soak saves 20 minutes
	@scripts/setup.sh bench
	QFAAS_BIN_DIR="$(BINARIES)" $(VENV)/python -m bench --output "$(TARGET_DIR)/bench" --only "$(ONLY)" --skip "$(SKIP)" $(if $(QUICK),--quick)

.PHONY: screenshot
screenshot: $(if $(QFAAS_BIN_DIR),,build) ## Load the examples for 5 minutes, then take docs/dashboard.png
	@scripts/setup.sh screenshot
	QFAAS_BIN_DIR="$(BINARIES)" $(VENV)/python scripts/screenshot.py
