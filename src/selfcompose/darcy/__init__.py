"""Darcy flow: -div(a grad u) = f.

From the top down:

- `solving` is the entry point. It turns its arguments into `jobs`, on nodes or on cells.
- `plain` (nodes) and `cells` turn a medium into a `stencil` of conductances, and find gradients.
- `scaling` and `refinement` guard against the limits of double precision.
- `iteration` composes a multigrid cycle and a step of `conjugate` gradients, up to a tolerance.
- `multigrid` is the geometric cycle, and `algebraic` the one that copes with any medium.

None of these imports torch. `learned_stencil` runs the same iteration, through `batched`, on
conductances that a network predicts.
"""
