#!/usr/bin/env bash
# The GPU tests, then the benchmarks on a GPU. Run it from the repository's root.
# With IMAGENETTE and CAMVID set to those folders, it also runs the loader's and the accuracy targets.
set -uo pipefail
out=${1:-runs/gpu}
status=0
run() { "$@" || status=1; }

python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "There is no CUDA device.")' || exit 1
run python -m pytest -m gpu
export SHUFFLEFORMER_FAST_GPU=1
run python -m shuffleformer bench --batch-size 256 --out "$out/inference"
run python -m shuffleformer bench --batch-size 128 --train --out "$out/training"
if [[ -n ${IMAGENETTE:-} ]]; then
  run python -m shuffleformer train --data "$IMAGENETTE" --out "$out/fed" --model shuffleformer_tiny --recipe imagenet \
    --batch-size 128 --steps 600 --eval-every 300
  time run python -m shuffleformer train --data "$IMAGENETTE" --out "$out/imagenette" --from-scratch
fi
if [[ -n ${CAMVID:-} ]]; then
  time run python -m shuffleformer train --data "$CAMVID" --out "$out/camvid" --from-scratch --num-classes 11 --ignore-index 11
fi
exit $status
