#!/usr/bin/env bash
# Installs rtdefect as users do, outside the checkout, and uses each install.
#
#   bench/install_check.sh [PYTHON...]
#
# Per interpreter: a wheel built without nvcc, installed offline from a folder of wheels; then the extras that
# need no torch. Last, with the first interpreter, an install from a git URL.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
[ $# -gt 0 ] || set -- python3
megabytes() { du -s --block-size=1000000 env | cut -f1; }
sample() { "$1/bin/python" -c 'import pathlib, rtdefect.data.generated as g; g.write_dataset(pathlib.Path("p"), 12)'; }

for python in "$@"; do
  rm -rf env wheels
  "$python" -m venv env
  SKBUILD_CMAKE_DEFINE=CMAKE_CUDA_COMPILER=NOTFOUND env/bin/pip wheel -q --no-deps -w wheels "$checkout"
  env/bin/pip download -q -d wheels "$(echo wheels/rtdefect-*.whl)[build,openvino,report,serve,cluster]"
  empty=$(megabytes)
  env/bin/pip install -q --no-index --find-links wheels rtdefect
  echo "the base install adds $(($(megabytes) - empty)) MB (the aim is under 400) to an empty environment of $empty"
  sample env
  # Any connection or name lookup, from Python or from a native library, shows as a system call.
  if command -v strace >/dev/null; then
    strace -f -qq -e trace=connect,sendto,sendmmsg -o calls env/bin/rtdefect predict --engine neu-fast p --heatmap h >/dev/null
    [ "$(grep -c AF_INET calls)" = 0 ]
  fi
  env/bin/rtdefect predict --engine neu-paper p >/dev/null

  env/bin/pip install -q --no-index --find-links wheels "rtdefect[build,openvino,report,serve,cluster]"
  env/bin/rtdefect enroll --engine neu-fast p -o enrolled.rtd --force >/dev/null
  env/bin/rtdefect build enrolled.rtd -o x.rtd --calibration p --force >/dev/null
  env/bin/rtdefect eval --engine x.rtd p --report report.html >/dev/null
  env/bin/rtdefect inspect --engine x.rtd p/pits --report map.html >/dev/null 2>&1
  plc=$(env/bin/python -c 'import sys; print("--modbus-port=0" * (sys.version_info >= (3, 11)))')
  timeout --preserve-status 15 env/bin/rtdefect serve --engine x.rtd --port 0 $plc
  env/bin/python -c 'import distributed, rtdefect.line.archive'
  read -ra flags <<<"$(env/bin/rtdefect doctor --cflags --libs)"
  cc "$checkout/examples/controller.c" "${flags[@]}" -o controller
  head -c 40000 /dev/urandom | ./controller "$work/env" neu-fast 200 200 >/dev/null
  echo "$("$python" -V): passed"
done

"$1" -m venv from-git
from-git/bin/pip install -q "git+file://$checkout"
from-git/bin/rtdefect predict --engine neu-fast p >/dev/null
echo "from a git URL: passed"
