# Each target does its own set-up. All that a machine needs is make and Python 3.11 or later.

PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/uv/bin/uv)
BIN := .venv/bin

# The tests start hundreds of processes, which would each compile every module again.
unexport PYTHONDONTWRITEBYTECODE

NODE_SERVERS := @modelcontextprotocol/server-filesystem@2026.8.31 \
	@modelcontextprotocol/server-everything@2026.8.31 supergateway@4.0.0
PYTHON_SERVERS := mcp-server-git==2026.10.19 mcp-server-time==2026.10.19
# The last line of the official SDK that has a WebSocket transport.
OLD_SDK := mcp==1.30.0 websockets uvicorn

# A stamp is named after its pins, so only a change to them installs again.
stamp = .tools/$(1)/installed-$(firstword $(shell echo '$(2)' | cksum))
NODE_STAMP := $(call stamp,node,$(NODE_SERVERS))
SERVERS_STAMP := $(call stamp,servers,$(PYTHON_SERVERS))
OLD_SDK_STAMP := $(call stamp,mcp1,$(OLD_SDK))

.PHONY: help demo test lint docs setup servers

help:
	@echo "make demo     run a plan cold and warm, and show both timelines"
	@echo "make test     run the tests"
	@echo "make lint     check style, types and imports"
	@echo "make docs     regenerate the protocol page from the method table"
	@echo "make setup    install Warmline and its development tools into .venv"
	@echo "make servers  install the third-party MCP servers that the tests use into .tools"

demo: setup
	$(BIN)/warmline demo

test: setup servers
	$(BIN)/pytest -n 3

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

.tools/uv/bin/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Warmline needs Python 3.11 or later. Install it, or name it: make PYTHON=python3.13" >&2; exit 1; }
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { \
		echo "$(PYTHON) has no ensurepip, so it cannot install uv." \
			"Add it (Debian and Ubuntu: apt install python3-venv), or put uv on PATH." >&2; exit 1; }
	$(PYTHON) -m venv --clear .tools/uv
	.tools/uv/bin/python -m pip install --quiet --disable-pip-version-check uv

$(NODE_STAMP):
	npm install --prefix $(@D) --save-exact --ignore-scripts --no-audit --no-fund --loglevel=error $(NODE_SERVERS)
	@rm -f $(@D)/installed-* && touch $@

$(SERVERS_STAMP): PACKAGES := $(PYTHON_SERVERS)
$(OLD_SDK_STAMP): PACKAGES := $(OLD_SDK)
$(SERVERS_STAMP) $(OLD_SDK_STAMP): | $(UV)
	rm -rf $(@D)
	$(UV) venv --quiet $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python $(PACKAGES)
	@touch $@
