VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
# Stubs demand a runtime at least as new as their generator: this matches the floors in pyproject.toml.
PROTOC := $(BIN)/uv tool run --quiet --from grpcio-tools==1.86.1 --python $(BIN)/python python -m grpc_tools.protoc

.PHONY: install demo test test-compose lint protos settings redis bench bench-features bench-gpu bench-quality bench-race bench-faults bench-soak

install: .venv/installed

.venv/installed: pyproject.toml .python-version
	test -x $(BIN)/python$(VERSION) -a -x $(BIN)/uv || \
	  { $(PYTHON) -m venv --clear .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/sfbd demo

test: install redis
	$(BIN)/pytest -n 2

test-compose: install
	$(BIN)/pytest tests/compose

redis:
	@command -v redis-server >/dev/null || { \
	  echo "The tests need redis-server, and there is none: installing the system's package."; \
	  sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
	  if [ "$$(uname)" = Darwin ]; then brew install redis; \
	  else $$sudo apt-get update -qq && $$sudo apt-get install -y -qq redis-server; fi; }

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

protos: install
	$(PROTOC) -Iprotos --python_out=common --pyi_out=common --grpc_python_out=common protos/sfbd/v1/*.proto

settings: install
	$(BIN)/python -m sfbd.config.reference > docs/settings.md

SPEED := PYTHONPATH=tests $(BIN)/python -m benchmarks.speed

# The peers get an environment of their own, with the same torch as ours.
.venv-peers/installed: benchmarks/speed/peers.txt | install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-peers
	$(BIN)/uv pip install --quiet --python .venv-peers/bin/python --compile-bytecode -r $< \
	  "$$($(BIN)/uv pip freeze --quiet --python $(BIN)/python | grep '^torch==')"
	touch $@

bench: .venv-peers/installed
	@$(SPEED).throughput .venv-peers/bin/python $(ARGS)

bench-features: install redis
	@$(SPEED).features $(ARGS)

bench-gpu: install
	@$(SPEED).gpu $(ARGS)

bench-faults: install redis
	PYTHONPATH=tests $(BIN)/python -m benchmarks.faults

bench-soak: install redis
	PYTHONPATH=tests $(BIN)/python -m benchmarks.soak

bench-quality: install
	$(BIN)/python -m benchmarks.quality $(ARGS)

bench-race: install
	$(BIN)/python -m benchmarks.quality.race $(ARGS)
