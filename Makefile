# Every target installs what it needs. A pyenv shim can exist and fail, so uv is tried rather than looked up.
ifeq ($(shell uv --version >/dev/null 2>&1 && echo found),found)
UV := uv
else
UV := .tools/bin/uv
BOOTSTRAP := $(UV)
endif
RUN := $(UV) run --locked

.PHONY: demo test lint notebooks lowest installs benchmark

demo: $(BOOTSTRAP)
	$(RUN) dxtopics demo

test: $(BOOTSTRAP)
	$(RUN) pytest -q -n 2 --dist loadfile

lint: $(BOOTSTRAP)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

notebooks: $(BOOTSTRAP)
	$(RUN) pytest -q -n 2 --durations=0 tests/notebooks.py

lowest: $(BOOTSTRAP)
	.ci/lowest $(UV)

installs: $(BOOTSTRAP)
	.ci/installs $(UV)

benchmark: $(BOOTSTRAP)
	$(RUN) python benchmarks/suite.py

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv
