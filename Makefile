PYTHON ?= python3
VENV ?= .venv
HAST_JAX = $(VENV)/bin/python -m hast_jax.main

.PHONY: install demo test lint

install: $(VENV)/installed

$(VENV)/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(HAST_JAX) --config demo --workdir runs/demo --config.data.data_dir=runs/demo_data
	$(HAST_JAX) evaluate --workdir runs/demo --withhold history
	$(HAST_JAX) evaluate --workdir runs/demo --withhold image

test: install
	$(VENV)/bin/python -m pytest --numprocesses 2 --dist loadfile

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/shellcheck -x launch/*.sh launch/*.sbatch
