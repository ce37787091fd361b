# PYTHON names an interpreter. Without it, launch/find_python.sh finds or fetches the right one.
PYTHON ?=
VENV ?= .venv
# EXTRAS names more of setup.cfg's extras, as in EXTRAS=cuda or EXTRAS=cuda,gcs.
EXTRAS ?=
INSTALLED = $(VENV)/installed$(EXTRAS:%=-%)
comma = ,
HAST_JAX = $(VENV)/bin/python -m hast_jax.main

.PHONY: install demo test lint

install: $(INSTALLED)

$(INSTALLED): .python-version setup.cfg constraints.txt
	@# An environment of another Python is emptied, since venv would keep its interpreter.
	@python=$$(bash launch/find_python.sh '$(PYTHON)') && \
	if [ -f $(VENV)/pyvenv.cfg ] && ! [ -x $(VENV)/bin/python$$(cat .python-version) ]; then \
	  echo "$(VENV) has another Python, so it is made anew." && "$$python" -m venv --clear $(VENV); \
	else "$$python" -m venv $(VENV); fi
	$(VENV)/bin/pip install --quiet --constraint constraints.txt --editable '.[dev$(EXTRAS:%=$(comma)%)]'
	touch $(VENV)/installed $@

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
	$(VENV)/bin/lint-imports --no-cache
	$(VENV)/bin/shellcheck -x launch/*.sh launch/*.sbatch
