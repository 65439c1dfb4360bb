#!/usr/bin/env bash
# Run the wheel as a user has it: in a venv of its own, without the development packages or the checkout.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

# `build` makes the sdist and then the wheel from it, so this run covers both.
"$checkout/.venv/bin/python" -m build --no-isolation --outdir dist "$checkout" >build.log 2>&1 ||
    { cat build.log; exit 1; }
"$checkout/.venv/bin/python" -m venv --without-pip venv
"$checkout/.venv/bin/uv" pip install --quiet --system-certs --python venv/bin/python \
    --constraint "$checkout/requirements.lock" dist/*.whl

# The demo loads only some modules, and any of the others could need a development package.
venv/bin/python - <<'PYTHON'
import importlib
import pkgutil

import assay

for module in pkgutil.walk_packages(assay.__path__, "assay."):
    if not module.name.endswith(".__main__"):
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError as error:
            # Only an optional engine's own modules may need its extra.
            if not f"{module.name}.".startswith(f"assay.runtime.engines.{error.name}."):
                raise
PYTHON

venv/bin/assay demo
