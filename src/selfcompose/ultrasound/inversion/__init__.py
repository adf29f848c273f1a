"""Full-waveform inversion: from what a ring of elements recorded to a map of sound speed.

In the order in which the data pass through them, the modules are:

- `driver`: the entry point `invert`.
- `scan`, `recording` and `water_paths`: read the data, decide which pairs of elements to use, and
  check the geometry and the water's speed.
- `rays`: a starting model from travel times.
- `stages`: the course of the inversion, with `domain` for where the image may differ from water,
  `detection` for tissue that was missed, and `state` for what is saved after each step.
- `descent`: one step, from the gradient in `misfit`, the Hessian's bound in `curvature`, and the
  regularisation in `total_variation`.
- `diagnosis`: whether the finished image can be trusted.
- `quality` and `pictures`: scores against a known truth, and the picture of the result.

The unknown throughout is the contrast (c₀ / c)² - 1, where c₀ is the speed of the water. A constant
that was "set by trial" was chosen on simulated scans of generated phantoms.
"""
