"""From a model to an engine: type the graph, compile, guard and race. `build` in run.py is the way in."""
