# The short way in; docs/building.md has the rest. For example:
#   make test CMAKE_ARGS=-DWARPVERBS_CUDA=OFF CTEST_ARGS='-L transport'
BUILD ?= build
JOBS ?= $(shell nproc)
TEST_JOBS ?= 2
PREFIX ?= /usr/local

.PHONY: build demo test bench install deb lint clean
.NOTPARALLEL:

# Ninja is optional, and a folder keeps the generator that it was first configured with.
configure = cmake -S . -B "$(BUILD)" $(CMAKE_ARGS) \
	$$([ -e "$(BUILD)/CMakeCache.txt" ] || ! command -v ninja >/dev/null || echo -GNinja)
compile = cmake --build "$(BUILD)" --parallel $(JOBS)

build:
	@scripts/install-packages library command
	@$(configure)
	@$(compile)

demo:
	@scripts/install-packages library
	@$(configure)
	@$(compile) --target first_write
	@"$(BUILD)/bin/first_write"

test:
	@scripts/install-packages library command tests $$([ "$$(id -u)" != 0 ] || echo privileged)
	@$(configure) -DWARPVERBS_TESTS=ON
	@$(compile)
	@ctest --test-dir "$(BUILD)" --parallel $(TEST_JOBS) --output-on-failure --no-tests=error \
		$(CTEST_ARGS)

bench:
	@scripts/install-packages library command bench
	@$(configure)
	@$(compile) --target installed bench_programs
	@python3 -B bench/suite "$(BUILD)/bin" $(BENCH_ARGS)

install:
	@scripts/install-packages library command
	@$(configure)
	@$(compile) --target installed
	@cmake --install "$(BUILD)" --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"

deb:
	@scripts/install-packages library command deb
	@$(configure)
	@$(compile) --target installed
	@cd "$(BUILD)" && cpack

lint:
	@JOBS=$(JOBS) scripts/lint "$(BUILD)/lint" $(CHECKS)

# BUILD may be mistyped, so only a folder that these targets made is removed.
clean:
	@if [ -e "$(BUILD)/CMakeLists.txt" ]; then echo "$(BUILD) holds sources, and stays" >&2; exit 1; \
	elif [ -e "$(BUILD)/CMakeCache.txt" ] || [ -d "$(BUILD)/lint" ]; then rm -rf "$(BUILD)"; \
	elif [ -e "$(BUILD)" ]; then echo "$(BUILD) is not a build folder, and stays" >&2; exit 1; fi
