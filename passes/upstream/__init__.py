"""Connects the kernel dialect with MLIR's own dialects.

`convert.py` has the pass `convert-to-kernel`. It lets xDSL lower `linalg` and `stencil`
(`stock.py`), and then builds a new function, by one rule for each op (`numbers`, `memory`,
`control`, `gpu`). `parallel.py` turns the outermost parallel loops into a launch over a shape.

`scf_loops.py` goes the other way for a moment, so that xDSL's passes on loops see ours.
"""
