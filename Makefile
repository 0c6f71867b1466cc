PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := api compiler core dialects frontend language lowering passes runtime

.PHONY: demo test test-browser docs lint bench clean

# Counts the bytes of a file: `make demo FILE=path`.
demo: $(VENV)/.linked
	@$(BIN)/python examples/histogram.py $(if $(value FILE),-- "$$DEMO_FILE")
demo: export DEMO_FILE = $(value FILE)

# Many tests start a process, which without bytecode would compile all our source again.
test: $(VENV)/.test $(VENV)/.linked
	@$(BIN)/python -m compileall -q build
	$(BIN)/python -m pytest -n auto --dist worksteal $(ARGS)

# These two need Chromium on the path, or named by CHROMIUM.
test-browser: $(VENV)/.browser $(VENV)/.test $(VENV)/.linked
	FENCEPOST_NEEDS_BROWSER=1 $(BIN)/python -m pytest tests/inspection/test_browser.py $(ARGS)

docs: $(VENV)/.browser $(VENV)/.test $(VENV)/.linked
	$(BIN)/python docs/make_dialect_page.py
	SCREENSHOT=docs/report.png $(MAKE) test-browser ARGS="-k picture"

lint: $(VENV)/.lint $(VENV)/.linked
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

# Needs a GPU and nvcc.
bench: $(VENV)/.linked
	$(BIN)/python benchmarks/run.py $(ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info

INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
EDITABLE := --config-settings editable_mode=strict --editable

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info[:2] <= (3, 14) else \
		"fencepost needs Python 3.11 to 3.14; name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

# The install is a tree of links to the source files. A folder's time changes when it gains one.
$(VENV)/.linked: pyproject.toml $(shell find $(SOURCES) -type d -not -name __pycache__) | $(BIN)/python
	$(INSTALL) $(EDITABLE) .
	@touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.browser: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(INSTALL) $(EDITABLE) ".[$*]"
	@touch $@
