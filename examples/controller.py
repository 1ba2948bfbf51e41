"""A controller's loop: queue each frame with a deadline, and act on every answer.

python examples/controller.py neu-fast picture.bmp...
"""

import sys

import rtdefect


def act(answer):
    verdict = answer.result()
    if not verdict.inspected:
        print("HOLD", verdict.reason)
    elif verdict.unknown:
        print("HOLD like no known class")
    else:
        print(verdict.code, verdict.label, f"{verdict.score:.3f}")


with rtdefect.load(sys.argv[1], threads=1) as engine:
    for frame in sys.argv[2:]:  # from a camera, these would be NumPy arrays
        engine.submit(frame, deadline_ms=2000).add_done_callback(act)
