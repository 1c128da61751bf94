#!/usr/bin/env bash
# Runs the file tests with each direct dependency at its lower bound. Needs uv.
set -euo pipefail
cd "$(dirname "$0")/.."

environment=$(mktemp -d)
trap 'rm -rf "$environment"' EXIT
uv venv --quiet --python 3.11 "$environment"
uv pip install --quiet --python "$environment" --resolution lowest-direct --editable .
uv pip freeze --quiet --python "$environment" --exclude-editable >"$environment/constraints.txt"
uv pip install --quiet --python "$environment" --constraint "$environment/constraints.txt" \
    hypothesis pytest pytest-xdist scikit-image
"$environment/bin/pytest" "$@" \
    tests/test_{embedded_metadata,limits,non_scene_values,ome_files,output_safety,photo_files,tiff_files}.py
