PYTHON ?= python3
BIN := .venv/bin
PEER := .venv-peer
ROBOT := .venv-lerobot
PLUGIN := plugins/lerobot_policy_vlwm

.PHONY: demo test lint interop lerobot lerobot-test bench bench-more bench-gpu bench-rehearsal

demo: .venv/installed
	$(BIN)/vlwm demo

test: lint
	@$(BIN)/python -c "$$DRAW_CUBE" 2>/dev/null || $(MAKE) opengl
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

interop: $(PEER)/installed
	$(PEER)/bin/pytest -s tests/test_interop.py

lerobot: $(ROBOT)/installed

lerobot-test: $(ROBOT)/installed
	$(ROBOT)/bin/pip install --quiet --constraint constraints.txt pytest pytest-timeout
	$(ROBOT)/bin/pytest --timeout 900 $(PLUGIN)/tests

bench: .venv/installed-dev $(PEER)/installed $(ROBOT)/installed
	$(BIN)/python benchmarks/speed.py $(PEER)/bin/python $(ROBOT)/bin/python

bench-more: .venv/installed-dev $(PEER)/installed
	$(BIN)/python benchmarks/speed.py $(PEER)/bin/python --suite more

bench-gpu bench-rehearsal: bench-%: .venv/installed-dev $(PEER)/installed
	VLWM_TEST_DEVICE=$(if $(filter gpu,$*),cuda,cpu) $(BIN)/pytest tests/test_devices.py
	$(BIN)/python benchmarks/speed.py $(PEER)/bin/python --suite $*

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[all,dev]"
	touch $@

$(PEER)/installed: benchmarks/peer-requirements.txt
	$(PYTHON) -m venv $(PEER)
	$(PEER)/bin/pip install --quiet --requirement $< --editable .
	touch $@

# LeRobot needs Python 3.12 or newer, and has its own versions of torch and av.
$(ROBOT)/installed: pyproject.toml $(PLUGIN)/pyproject.toml
	$(PYTHON) -m venv $(ROBOT)
	$(ROBOT)/bin/pip install --quiet --editable . --editable $(PLUGIN)
	touch $@

# Cube draws with OpenGL, which a bare Linux server lacks.
export DRAW_CUBE := import gymnasium, vlwm; gymnasium.make('vlwm/Cube-v0', image_size=16).reset()
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: opengl
opengl:
	$(SUDO) apt-get update -qq
	$(SUDO) apt-get install -y -qq libosmesa6
