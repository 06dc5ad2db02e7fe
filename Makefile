# Each target does its own set-up. All that a machine needs is make and Python 3.11 or later.

PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/uv/bin/uv)
BIN := .venv/bin
# A file stays with one worker, which then makes its costly fixtures once.
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

# The tests start hundreds of processes, which would each compile every module again.
unexport PYTHONDONTWRITEBYTECODE

NODE_SERVERS := @modelcontextprotocol/server-filesystem@2026.8.31 \
	@modelcontextprotocol/server-everything@2026.8.31
PYTHON_SERVERS := mcp-server-git==2026.10.19 mcp-server-time==2026.10.19
# The last line of the official SDK that has a WebSocket transport.
OLD_SDK := mcp==1.30.0 websockets uvicorn
INSPECTOR := @modelcontextprotocol/inspector@2.12.0
SUITE := @modelcontextprotocol/conformance@0.2.0-alpha.12
# The fastest gateways that `make bench` compares Warmline with.
RUST_GATEWAY := mcp-compressor==0.38.2
NODE_GATEWAY := mcp-proxy@6.11.8

# The inspector, the conformance suite and the Node gateway need Node 22. Where the machine's is older, conda-forge has one.
NODE_IS_RECENT := $(shell node -e 'console.log(parseInt(process.versions.node) >= 22 || "")' 2>/dev/null)
NODE_22 := $(if $(NODE_IS_RECENT),,.tools/node22/bin/node)
WITH_NODE_22 := PATH="$(CURDIR)/.tools/node22/bin:$$PATH"
NPM_INSTALL := npm install --save-exact --ignore-scripts --no-audit --no-fund --loglevel=error

# A stamp is named after its pins, so only a change to them installs again.
stamp = .tools/$(1)/installed-$(firstword $(shell echo '$(2)' | cksum))
NODE_STAMP := $(call stamp,node,$(NODE_SERVERS))
SERVERS_STAMP := $(call stamp,servers,$(PYTHON_SERVERS))
OLD_SDK_STAMP := $(call stamp,mcp1,$(OLD_SDK))
INSPECTOR_STAMP := $(call stamp,conformance/inspector,$(INSPECTOR))
SUITE_STAMP := $(call stamp,conformance/suite,$(SUITE))
RUST_GATEWAY_STAMP := $(call stamp,rust-gateway,$(RUST_GATEWAY))
NODE_GATEWAY_STAMP := $(call stamp,node-gateway,$(NODE_GATEWAY))

.PHONY: help demo test test-quick bench chaos soak conformance lint docs setup servers inspector

help:
	@echo "make demo         run a plan cold and warm, and show both timelines"
	@echo "make test         run all the tests"
	@echo "make test-quick   run the quick tests of every layer, in about a minute"
	@echo "make bench        time Warmline beside its peers; ARGS=--help lists the options"
	@echo "make conformance  run the official MCP conformance suite against the gateway and the upstream client"
	@echo "make chaos        kill the daemon and its agents hundreds of times, disrupt a fleet, and check that no write repeats or goes unapproved"
	@echo "make soak         ten minutes of mixed load, kills and reloads, that watches for growth; ARGS=--help lists the options"
	@echo "make lint         check style, types and imports"
	@echo "make docs         regenerate the protocol page from the method table"
	@echo "make setup        install Warmline and its development tools into .venv"
	@echo "make servers      install the third-party MCP servers that the tests use into .tools"

demo: setup
	$(BIN)/warmline demo

test: setup servers inspector
	$(PYTEST) -n 4

test-quick: setup
	$(PYTEST) -n 3 --quick --durations 10 --durations-min 2

conformance: setup $(SUITE_STAMP)
	$(WITH_NODE_22) $(BIN)/python conformance/run.py

chaos: setup
	$(BIN)/python -m tests.chaos.storm --kills 500
	$(BIN)/python -m tests.chaos.approval_storm --kills 200
	$(BIN)/python -m tests.chaos.agent_storm --kills 200
	$(BIN)/python -m tests.fleet.storm --rounds 20

soak: setup
	$(BIN)/python -m tests.soak.soak $(ARGS)

# The peers stay out of .venv. Their bytecode is compiled, or their start-up times would be unfair.
SYNC_PEERS := $(UV) sync --locked --quiet --no-default-groups --compile-bytecode
bench: $(SERVERS_STAMP) $(NODE_STAMP) $(RUST_GATEWAY_STAMP) $(NODE_GATEWAY_STAMP) | $(UV)
	UV_PROJECT_ENVIRONMENT=.tools/peers $(SYNC_PEERS) --group peers
	UV_PROJECT_ENVIRONMENT=.tools/peers-langchain $(SYNC_PEERS) --only-group peers-langchain
	$(WITH_NODE_22) .tools/peers/bin/python -m bench.speed $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python -m warmline.api.reference docs/protocol.md

setup: | $(UV)
	$(UV) sync --locked --quiet

servers: $(SERVERS_STAMP) $(OLD_SDK_STAMP) $(if $(shell command -v npm),$(NODE_STAMP))
	@command -v npm >/dev/null || echo "npm is not on PATH, so the tests that need Node servers will skip."

inspector: $(if $(NODE_IS_RECENT)$(shell command -v micromamba),$(INSPECTOR_STAMP))
	@test -f $(INSPECTOR_STAMP) || echo "Neither Node 22 nor micromamba is on PATH, so the tests that need the MCP inspector will skip."

.tools/node22/bin/node:
	@command -v micromamba >/dev/null || { \
		echo "This needs Node 22 or later. Put it on PATH, or install micromamba, which fetches it from conda-forge." >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/node22 --override-channels --channel conda-forge nodejs=22

.tools/uv/bin/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Warmline needs Python 3.11 or later. Install it, or name it: make PYTHON=python3.13" >&2; exit 1; }
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { \
		echo "$(PYTHON) has no ensurepip, so it cannot install uv." \
			"Add it (Debian and Ubuntu: apt install python3-venv), or put uv on PATH." >&2; exit 1; }
	$(PYTHON) -m venv --clear .tools/uv
	.tools/uv/bin/python -m pip install --quiet --disable-pip-version-check uv

$(NODE_STAMP):
	$(NPM_INSTALL) --prefix $(@D) $(NODE_SERVERS)
	@rm -f $(@D)/installed-* && touch $@

$(INSPECTOR_STAMP): PACKAGES := $(INSPECTOR)
$(SUITE_STAMP): PACKAGES := $(SUITE)
$(NODE_GATEWAY_STAMP): PACKAGES := $(NODE_GATEWAY)
$(INSPECTOR_STAMP) $(SUITE_STAMP) $(NODE_GATEWAY_STAMP): | $(NODE_22)
	$(WITH_NODE_22) $(NPM_INSTALL) --prefix $(@D) $(PACKAGES)
	@rm -f $(@D)/installed-* && touch $@

$(SERVERS_STAMP): PACKAGES := $(PYTHON_SERVERS)
$(OLD_SDK_STAMP): PACKAGES := $(OLD_SDK)
$(RUST_GATEWAY_STAMP): PACKAGES := $(RUST_GATEWAY)
$(SERVERS_STAMP) $(OLD_SDK_STAMP) $(RUST_GATEWAY_STAMP): | $(UV)
	rm -rf $(@D)
	$(UV) venv --quiet $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python $(PACKAGES)
	@touch $@
