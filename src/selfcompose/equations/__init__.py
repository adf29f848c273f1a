"""Learned solvers for equations that users write themselves, as a residual function in torch.

`learning.py` and `solver.py` are the entry points. A solve is Newton's method (`newton.py`), whose
linear systems are probed from the function (`probing.py`) and solved by a learned multigrid cycle
(`cycle.py`). `differences.py` helps to write equations, and `gallery.py` holds some.
"""
