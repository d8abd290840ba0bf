# Each target first sets up whatever is missing. PYTHON and PORT may be given: make serve PORT=9000

export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Without bytecode, each of the many commands that the tests start would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin
PORT ?= 8080
TWO := --numprocesses 2 --dist loadgroup --no-loadscope-reorder
CODE := model feature_repo handlers scripts benchmarks tests

.PHONY: run serve check test soak lint bench setup pipeline docs pins

run: pipeline  ## train, serve, print one ranked answer, stop
	$(BIN)/slaterank serve --port $(PORT) --once

serve: pipeline  ## train, and serve until Ctrl-C
	$(BIN)/slaterank serve --port $(PORT)

check: lint  ## lint, and the quick tests
	$(BIN)/pytest $(TWO) -m "not slow"

test: lint .venv/has-spark  ## lint, and all but the longest tests
	@sh scripts/install-servers.sh tests
	$(BIN)/pytest $(TWO) -m "not soak"

soak: setup .venv/has-spark  ## the longest tests: fuzzing, kills, restarts, replicas and Spark
	@sh scripts/install-servers.sh tests
	$(BIN)/pytest -s -m soak

lint: setup  ## formatter, linter, type checker, import rules
	$(BIN)/ruff format --check $(CODE)
	$(BIN)/ruff check $(CODE)
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup  ## all benchmarks, at full size
	$(BIN)/python benchmarks/trees.py
	$(BIN)/python benchmarks/pipeline.py
	$(BIN)/python benchmarks/serving/run.py
	$(BIN)/python benchmarks/serving/kinds.py
	$(BIN)/python benchmarks/serving/extras.py
	$(BIN)/python benchmarks/materialize.py
	$(BIN)/python benchmarks/feedback.py
	$(BIN)/python benchmarks/training/run.py

setup: .venv/has-dev  ## Python packages into .venv; Java and Redis
	@sh scripts/install-servers.sh
	@$(BIN)/slaterank setup

pipeline: setup
	$(BIN)/dvc repro

docs: setup  ## write docs/params.md from the config classes
	$(BIN)/python scripts/params_reference.py > docs/params.md

pins: setup  ## bring constraints.txt into line with pyproject.toml
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal \
		--no-annotate --custom-compile-command "make pins" --quiet --output-file constraints.txt

.venv/has-%: .python-version pyproject.toml constraints.txt
	@sh scripts/install-python.sh $*
	@touch $@
