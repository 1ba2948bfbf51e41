"""One file per method, around one loop. `train` in run.py is the way in."""

import os

# With huge pages, a training step at 224 px takes half the time; the rest was page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
