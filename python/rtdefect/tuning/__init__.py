"""From pictures to the best engine for this machine, within a time budget. `tune` in run.py is the way in."""
