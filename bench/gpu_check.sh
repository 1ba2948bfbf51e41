#!/usr/bin/env bash
# Qualifies this machine's GPU: builds without a network, runs the GPU tests and compute-sanitizer,
# times the kernels and the pipeline beside their peers, and prints one table. See docs/gpu.md.
#
#   bench/gpu_check.sh [--without-gpu]
#
# --without-gpu rehearses the steps that need none. PYTHON names the interpreter, and OUT the folder for logs.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
out=${OUT:-build/gpu-check}
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
mkdir -p "$out"

arch=$("$python" -c 'import torch; print("%d%d" % torch.cuda.get_device_capability())' 2>/dev/null)
if [ -z "$arch" ] && [ "${1:-}" != --without-gpu ]; then
  echo "error: torch finds no GPU; pass --without-gpu to rehearse the other steps" >&2
  exit 2
fi

outcomes=()
step() {
  local name=$1 log="$out/${1// /-}.log" result=passed
  shift
  echo "$name..." >&2
  if ! "$@" >"$log" 2>&1; then
    result=failed
    if grep -q "Device not supported" "$log"; then result="not run: the tool does not support this GPU"; fi
    tail -n 40 "$log" >&2
  fi
  outcomes+=("$name=$result")
  [ "$result" = passed ]
}

step build env CUDAARCHS="${arch:-75}" CUDAFLAGS=-lineinfo \
  "$python" -m pip install --no-index --no-build-isolation --no-deps --target "$site" . || exit 1
export PYTHONPATH="$site${PYTHONPATH:+:$PYTHONPATH}"

tests=(tests/ops/test_kernels.py tests/gpu/test_hardware.py)
pytest=("$python" -m pytest -q -p no:cacheprovider -m gpu)
if [ -z "$arch" ]; then
  step "collecting the GPU tests" "${pytest[@]}" --collect-only "${tests[@]}"
  outcomes+=("GPU tests=not run" "compute-sanitizer=not run")
else
  "$python" -c 'import sys; from rtdefect.ops import cuda; sys.exit(cuda.why_no_gpu() or cuda.why_no_kernels())' || exit 1
  step "GPU tests" "${pytest[@]}" "${tests[@]}"
  if "$python" -c 'import sys; from rtdefect.backends import why_unavailable as why; sys.exit(bool(why("tensorrt")))'; then
    step "TensorRT conformance" "${pytest[@]}" tests/backends/test_conformance.py
  fi
  for tool in memcheck racecheck; do
    if command -v compute-sanitizer >/dev/null; then
      # Without torch's pool, each array is an allocation of its own, and an overrun leaves it.
      step "$tool" env PYTORCH_NO_CUDA_MEMORY_CACHING=1 \
        compute-sanitizer --tool "$tool" --error-exitcode 1 --kernel-name kns=rtdefect "${pytest[@]}" "${tests[0]}"
    else
      outcomes+=("$tool=not run: compute-sanitizer is not on the PATH")
    fi
  done
fi
"$python" -m bench.gpu.figures "${outcomes[@]}" | tee "$out/table.txt"
