# demo, test, docs and galaxy-tools use the active QIIME 2 environment, or else build .venv.
IN_QIIME2 := bash scripts/in-qiime2.sh
PYTEST_ARGS ?= -n 2 --dist worksteal
# The fast tier. pyproject.toml describes the others.
MARKERS ?= not (calibration or real_data or browser or cli)
# Each of pytest's processes has one core, and further threads would only wait for it.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: demo test test-all test-python env lint docs figures galaxy-tools bench

demo:
	@$(IN_QIIME2) bash scripts/demo.sh

test-all: MARKERS =
test test-all:
	@$(ONE_THREAD) $(IN_QIIME2) python -m pytest -m '$(MARKERS)' $(PYTEST_ARGS)

# Without QIIME 2, whose releases are some years behind: the newest Python and libraries.
.venv-python/built: pyproject.toml .python-version
	python3 -m venv .venv-python
	.venv-python/bin/pip install --quiet uv
	.venv-python/bin/uv pip install --quiet --compile-bytecode --python .venv-python --upgrade \
		--editable '.[test]'
	touch $@

test-python: .venv-python/built
	$(ONE_THREAD) .venv-python/bin/python -m pytest --ignore tests/plugin -m '$(MARKERS)' $(PYTEST_ARGS)

env:
	@STACK=$${STACK:-2024} $(IN_QIIME2) qiime info

docs:
	@$(IN_QIIME2) python scripts/write_reference.py docs/actions.md

figures: .venv-python/built
	.venv-python/bin/python -m scripts.draw_figures docs/figures

galaxy-tools:
	@$(IN_QIIME2) q2-jointrpca-galaxy galaxy-tools

# The linters need a newer click than q2cli allows, so they have an environment of their own.
.venv-lint/built: pyproject.toml
	python3 -m venv .venv-lint
	.venv-lint/bin/pip install --quiet uv
	.venv-lint/bin/uv pip install --quiet --python .venv-lint --editable '.[lint]'
	touch $@

lint: .venv-lint/built
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

# gemelli's dependencies build only against what is installed already.
.venv-bench/built: pyproject.toml
	python3 -m venv .venv-bench
	.venv-bench/bin/pip install --quiet uv
	.venv-bench/bin/uv pip install --quiet --python .venv-bench --editable '.[test]' \
		cython setuptools wheel 'pandas<3' 'scikit-bio>=0.7.4' mofapy2
	.venv-bench/bin/uv pip install --quiet --python .venv-bench --no-build-isolation \
		iow tax2tree gemelli==0.0.13
	touch $@

# The interfaces need QIIME 2, and all the rest needs the peers.
OF_QIIME2 := interfaces every_action start_up beside_gemelli
WITH_QIIME2 := $(if $(BENCH),$(filter $(OF_QIIME2),$(BENCH)),every_action start_up)
WITH_PEERS := $(filter-out $(OF_QIIME2),$(BENCH))

bench: .venv-bench/built
	$(if $(if $(BENCH),$(WITH_PEERS),all),.venv-bench/bin/python -m benchmarks $(WITH_PEERS))
	$(if $(WITH_QIIME2),$(IN_QIIME2) python -m benchmarks $(WITH_QIIME2))
