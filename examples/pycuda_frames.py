"""Classifies frames that PyCUDA already holds on the GPU, with no copy through the host.

python examples/pycuda_frames.py ENGINE.rtd PICTURE...
"""

import sys

import numpy as np
import pycuda.autoprimaryctx  # noqa: F401  rtdefect works in the primary context; pycuda.autoinit makes another
from pycuda import gpuarray

import rtdefect
from rtdefect.data.frames import to_grey

with rtdefect.load(sys.argv[1]) as engine:
    frames = gpuarray.to_gpu(np.stack([to_grey(path, None) for path in sys.argv[2:]]))
    print(*engine.predict(frames).labels)
