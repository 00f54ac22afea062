PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs bench soak soak-undo eval

demo: .venv/.base
	$(BIN)/benthic demo

test: .venv/.test
	$(BIN)/pytest -q -n auto --dist loadfile $(ARGS)

lint: .venv/.test docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.test
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build

bench: .venv/.base
	$(BIN)/python benchmarks/run.py $(ARGS)

soak: .venv/.base
	$(BIN)/python benchmarks/soak.py $(ARGS)

soak-undo: .venv/.base
	$(BIN)/python benchmarks/soak_undo.py $(ARGS)

eval: .venv/.base
	$(BIN)/python evals/run.py $(if $(MODEL),--model $(MODEL)) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[test,lint]'
	touch $@ .venv/.base
