VENV ?= .venv
# uv creates the environment with the Python in .python-version, whichever one `python3` is.
UV ?= $(or $(shell command -v uv),.venv-uv/bin/uv)

.PHONY: run test lint install

run: install
	$(VENV)/bin/gpjax-pde run configs/simulated_pde.toml

test: install
	$(VENV)/bin/python -m pytest -n 2 --dist loadfile

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear $(VENV)
	$(UV) pip install --quiet --compile-bytecode --python $(VENV) --editable ".[test,lint]"
	touch $@

# Run outside the checkout, where pyenv would insist on the version in .python-version.
.venv-uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet uv
