#!/usr/bin/env bash
# Remake bundled files: bundle_models.sh DATA [NAME...]
#
# DATA holds photos/, photos-textured/, graphics/ and sidd/. A NAME is a model, a gate such as gate-colour-x2, or
# "gates" for all four. Without names, everything is remade, each model after the one that its recipe starts from.
set -euo pipefail
data=$(realpath "${1:?usage: bundle_models.sh DATA [NAME...]}")
shift
bundled=$(realpath "$(dirname "$0")/../src/reband/models/bundled")
cd "$(mktemp -d)"

gates=(gate-grey-x1 gate-colour-x{1,2,4})
models=(colour-x1{,-white,-camera,-faint,-grain} grey-x1{,-white,-shot}
    colour-x{2,4}{,-white,-camera,-print,-clean,-aliased,-soft} {colour,grey}-x1-white-large)
(($#)) || set -- "${models[@]}" gates

for argument in "$@"; do
    if [[ $argument == gates ]]; then names=("${gates[@]}"); else names=("$argument"); fi
    for name in "${names[@]}"; do
        reband train "$data" --recipe "$name" -o "$name.onnx"
        if [[ $name == gate-* ]]; then
            cp "$name.onnx" "$bundled/gates/"
            continue
        fi
        reband export "$name.onnx" -o "$bundled/$name.onnx" --precision float16 --overwrite
        if [[ -e $bundled/$name.int8.onnx ]]; then
            reband export "$name" -o "$bundled/$name.int8.onnx" --precision int8 --data "$data" --steps 3000 --overwrite
        fi
    done
done
