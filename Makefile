PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := CMakeLists.txt $(shell find csrc -type f)
C_SOURCES := $(shell find bench csrc examples tests -name '*.c' -o -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

.PHONY: demo test lint bench

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install -e ".[train,openvino]"
	touch $@

$(VENV)/.dev: pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ $(VENV)/.demo

# The lean runtimes of TensorRT 10 and 11, against which the tests check the names that we call.
$(VENV)/tensorrt-%: | $(BIN)/python
	$(BIN)/python -m pip install --no-deps --target $@ "tensorrt-lean-cu13-bindings==$*.*" "tensorrt-lean-cu13-libs==$*.*"
LEAN := $(if $(filter x86_64,$(shell uname -m)),$(VENV)/tensorrt-10 $(VENV)/tensorrt-11)

RUN := runs/$(if $(DATA),demo,generated)
STRIP := runs/strip
PICTURES := $(or $(DATA),$(RUN)/pictures)

demo: $(VENV)/.demo
	$(if $(DATA),,$(BIN)/python -m rtdefect.data.generated $(PICTURES))
	$(BIN)/rtdefect train sokd "$(PICTURES)" -o $(RUN)/model.safetensors $(if $(DATA),,--teacher none --epochs 40)
	$(BIN)/python -m rtdefect.export $(RUN)/model.safetensors -o $(RUN)/model.onnx --check "$(PICTURES)" --force
	$(BIN)/rtdefect build $(RUN)/model.onnx -o $(RUN)/engine.rtd --calibration "$(PICTURES)" --force
	$(BIN)/rtdefect predict --engine $(RUN)/engine.rtd "$(if $(filter %.csv,$(PICTURES)),$(dir $(PICTURES)),$(PICTURES))" > $(RUN)/verdicts.tsv
	head -n 3 $(RUN)/verdicts.tsv
	$(BIN)/rtdefect eval --engine $(RUN)/engine.rtd "$(PICTURES)" --split test
	$(BIN)/rtdefect bench --engine $(RUN)/engine.rtd --batch 1 32 --seconds 0.5
	$(BIN)/python -m rtdefect.data.generated_strip $(STRIP)
	$(BIN)/rtdefect train sokd $(STRIP)/frames -o $(STRIP)/model.safetensors --window 96 --epochs 16 --false-alarm-rate 0.001
	$(BIN)/rtdefect export $(STRIP)/model.safetensors -o $(STRIP)/model.onnx
	$(BIN)/rtdefect inspect --engine $(STRIP)/model.onnx $(STRIP)/coil --mm-per-px 0.5 --report $(STRIP)/coil.html
	@echo "The generated coil's map is $(STRIP)/coil.html"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(C_SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint $(LEAN)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal

# For your own engine: make bench ENGINE=line3.rtd P99_MS=0.5
bench: $(VENV)/.dev
	$(BIN)/python -m pytest bench $(if $(ENGINE),--engine "$(ENGINE)") $(if $(P99_MS),--p99-ms $(P99_MS))
