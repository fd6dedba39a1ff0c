# Every path here is relative, so the checkout may be in a folder whose name has spaces.

PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow test-vm simulate chaos bench lint docs references last-release

# Three servers and a node, running an example. For another port: make run ARGS="--http 127.0.0.1:5646"
run: .venv/.installed
	exec $(BIN)/corral dev $(ARGS) examples/hello.json

# Three workers, since many tests mostly wait. For some of the tests: make test ARGS="tests/client -k restart"
test: .venv/.installed-dev
	$(BIN)/pytest -n 3 --dist loadfile $(or $(ARGS),-m "not slow")

# The rest, which tests/slow.txt names.
test-slow: .venv/.installed-dev
	$(BIN)/pytest -n 3 --dist loadfile -m slow

# A node under systemd, on cgroup v2 and two NUMA nodes, in a virtual machine. It needs root, and Debian 12.
test-vm: .venv/.installed-dev
	tests/system/vm/run

# Whole clusters on virtual time. For other seeds: make simulate ARGS="--first 5000 --seeds 100"
simulate: .venv/.installed-dev
	PYTHONPATH=tests exec $(BIN)/python -m system.simulation $(or $(ARGS),--seeds 2000 --jobs 2)

# Faults on real servers, for a few minutes. For fewer: make chaos ARGS="--kills 30 --others 1"
chaos: .venv/.installed-dev
	PYTHONPATH=tests exec $(BIN)/python -m system.chaos $(ARGS)

# The figures of docs/reference/performance.md. It fails if one misses its target. Run nothing else meanwhile.
# For some: make bench ARGS="scale overload"
BENCHMARKS = versus workloads scale growth quality numa increments queue_cost scrape slow_disk overload security \
	agent short_tasks
bench: .venv/.installed-dev
	@missed=; for name in $(or $(ARGS),$(BENCHMARKS)); do \
		echo "--- $$name"; $(BIN)/python bench/$$name.py || missed="$$missed $$name"; \
	done; [ -z "$$missed" ] || { echo "Missed:$$missed"; exit 1; }

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in site/. A dead link fails it.
docs: .venv/.installed-dev
	$(BIN)/mkdocs build --strict

# Rewrites the pages of docs/reference that are generated from the code.
references: .venv/.installed-dev
	$(BIN)/python docs/generate.py

# The last release, from this repository's history, for tests/system/upgrade.
RELEASE := 1cc64ae
.tools/release-$(RELEASE)/bin/corral:
	rm -rf .tools/release-*
	$(PYTHON) -m venv .tools/release-$(RELEASE)
	git archive --prefix=source/ $(RELEASE) | tar -x -C .tools/release-$(RELEASE)
	cd .tools/release-$(RELEASE) && bin/python -m pip install --quiet --disable-pip-version-check ./source -c source/constraints.txt

last-release: .tools/release-$(RELEASE)/bin/corral

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e . -c constraints.txt
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[dev]' -c constraints.txt
	@touch .venv/.installed $@

# pip comes last in a new environment, so one that was left half made is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "corral needs Python 3.11 or later, and $(PYTHON) is: $$($(PYTHON) --version 2>&1)" >&2; \
		echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.11" >&2; exit 1; }
	$(PYTHON) -m venv .venv
