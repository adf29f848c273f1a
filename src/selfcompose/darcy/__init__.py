"""Darcy flow: -div(a grad u) = f, with u = 0 on the boundary.

`solving` is the entry point. It hands batches to `plain`, which sets up a `stencil` and runs the
`iteration` on it, with the cycles of `multigrid` and `aggregation`. `learned_stencil` runs the same
iteration on conductances that a network predicts.
"""
