# Each target installs its dependencies in .venv. Python 3.11 or later is required: make test PYTHON=python3.12
PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
INSTALL := $(BIN)/python $(PIP_INSTALL) --constraint constraints.txt --editable
LOWEST_VENV := build/venv-lowest

.PHONY: demo test test-lowest lint reference bench

demo: .venv/base.installed
	$(BIN)/wenlei train examples/tickets_zh.csv -o build/demo/zh --model ngram --overwrite
	$(BIN)/wenlei predict build/demo/zh --text "快递三天了还没到" --text "发票能重新开一张吗" --text "验证码收不到，登录不了"
	$(BIN)/wenlei train examples/tickets_en.csv -o build/demo/en --model ngram --overwrite
	$(BIN)/wenlei predict build/demo/en --text "My parcel is a week late" --text "Why was my card charged again?"

test: .venv/dev.installed
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# Runs the tests with each direct dependency at its lower bound in pyproject.toml.
test-lowest: $(LOWEST_VENV)/installed
	$(LOWEST_VENV)/bin/pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Generates docs/cli.md, docs/python.md and docs/settings.md.
reference: .venv/dev.installed
	$(BIN)/python docs/write_reference.py

# make bench ARGS="DATA_DIRECTORY linear"
bench: .venv/bench.installed
	$(BIN)/python -m benchmarks $(ARGS)

.venv/base.installed: PACKAGE := .
.venv/dev.installed: PACKAGE := .[train,serve,spark,dev]
.venv/bench.installed: PACKAGE := .[train,serve,bench]
.venv/%.installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) "$(PACKAGE)"
	touch $@

# Converts each "name[extra]>=version" to the constraint "name==version".
$(LOWEST_VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(LOWEST_VENV)
	grep -oE '"[a-z][][a-z0-9-]*>=[0-9.]+' $< | sed -E 's/"//; s/(\[.*\])?>=/==/' > $(LOWEST_VENV)/constraints.txt
	$(LOWEST_VENV)/bin/python $(PIP_INSTALL) --constraint $(LOWEST_VENV)/constraints.txt --editable ".[train,serve,spark,dev]"
	touch $@

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv
