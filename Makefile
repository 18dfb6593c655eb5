PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/python -m pip install --no-compile
# On all cores, where pip uses one. A few packages ship files that are not valid Python.
PRECOMPILE ?= $(BIN)/python -m compileall -qq -j0 .venv/lib src flows tasks 2> /dev/null || true
CHECK_PYTHON = $(PYTHON) -c 'import sys; (3, 11) <= sys.version_info[:2] <= (3, 13) or sys.exit("t2tflow needs Python 3.11 to 3.13. Name one: make PYTHON=python3.12")'

.PHONY: install install-serving demo docs test test-slow test-cluster test-quick lint benchmark lock

install: .venv/installed

# --no-deps leaves out Tensor2Tensor's dead dependencies; the lock holds everything that is needed.
.venv/installed: requirements.lock pyproject.toml
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv
	$(INSTALL) --quiet --no-deps -r requirements.lock
	$(INSTALL) --quiet --no-deps --no-build-isolation --editable .
	@$(PRECOMPILE)
	touch $@

# Predictor, predict and serve alone. It is a copy of the source, so run this again after a change.
install-serving: .venv-serving/installed
	rm -rf packaging/serving/build packaging/serving/*.egg-info
	.venv-serving/bin/python -m pip install --quiet --no-deps --force-reinstall ./packaging/serving

.venv-serving/installed: requirements-serving.lock
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv-serving
	.venv-serving/bin/python -m pip install --quiet --no-deps -r requirements-serving.lock
	touch $@

demo: install
	$(BIN)/python examples/demo.py demo

# The generated pages, and then the site. A broken link fails it.
docs: install
	$(BIN)/python scripts/reference_pages.py
	$(BIN)/zensical build --clean --strict
	@echo "To read and search it: $(BIN)/zensical serve"

# One worker more than there are cores, since many tests wait.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder --durations 10

test: install test-cluster .venv/mlflow-server
	$(PYTEST) -m "not slow"

# Convergence, and the matrices of faults and options.
test-slow: install test-cluster .venv/mlflow-server
	$(PYTEST) -m slow

# etcd, Kubernetes' control plane and MinIO. The tests that lack one say so, and are skipped.
test-cluster: install
	@test -x .venv/kubernetes/bin/minio \
		|| micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/kubernetes" \
			--channel conda-forge kubernetes-server=1.34 etcd minio-server \
		|| echo "The Kubernetes and S3 tests need micromamba, to get their servers from conda-forge."

# For the tests alone, and off the path: TensorFlow would import its pandas at every start.
.venv/mlflow-server: requirements-mlflow-server.lock | install
	rm -rf $@
	$(INSTALL) --quiet --no-deps --target $@ -r $<

# Left to `make test`, to keep this under a minute.
SLOWER := diagnostics gcs kubernetes_api locks manifests pods pretrained report runs_table s3 serving \
	storage supervisor tracking
test-quick: install
	$(BIN)/pytest --quiet --numprocesses 2 tests/unit $(SLOWER:%=--ignore=tests/unit/test_%.py)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make benchmark NAME=reading OPTIONS="WORK --only csv". Without NAME, it lists the benchmarks.
benchmark: install
	$(BIN)/python -m benchmarks $(NAME) $(OPTIONS)

# cuDNN 9.11 dropped Pascal and Volta (P4, P100, V100), for which TensorFlow is still built.
CUDNN := nvidia-cudnn-cu12<9.11
RESOLVE := uv pip compile --quiet --python-version 3.11 --no-header --no-annotate

# Needs uv on the PATH. The other locks take their versions from the first.
lock:
	$(RESOLVE) pyproject.toml --all-extras --group dev --universal --output-file requirements.lock
	$(RESOLVE) pyproject.toml --all-extras --constraint requirements.lock --universal \
		> requirements-image.lock
	$(RESOLVE) packaging/serving/pyproject.toml --extra s3 --constraint requirements.lock \
		--universal > requirements-serving.lock
	printf '%s\n' 'tensorflow[and-cuda]' '$(CUDNN)' | $(RESOLVE) - --constraint requirements.lock \
		--python-platform x86_64-manylinux_2_28 | grep '^nvidia-' > requirements-cuda.lock
	@# MLflow's server wants two older packages. Its lock holds only what the first one lacks.
	grep -Ev '^(graphql-core|pyarrow)==' requirements.lock \
		| $(RESOLVE) --group mlflow-server --constraint - --universal \
		| awk 'NR == FNR { have[$$1]; next } !($$1 in have)' requirements.lock - \
		> requirements-mlflow-server.lock
