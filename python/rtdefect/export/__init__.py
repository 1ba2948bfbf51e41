"""From a checkpoint to one standard ONNX file. `export` in run.py is the way in."""
