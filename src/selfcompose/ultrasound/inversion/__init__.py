"""Full-waveform inversion: from what a scanner recorded to maps of sound speed and attenuation.

In the order in which the data pass through them, the modules are:

- `driver` and `settings`: the entry point `invert`, and the defaults that follow from the scan.
- `scan`, `traces` and `spectra`: read the file, and turn time traces into data at some frequencies.
- `layout` and `scanner`: the geometry, and the model of the elements.
- `screening` and `water_paths`: decide which pairs of elements to use, and check the conventions.
- `recording` and `calibrating`: fit the scanner's model to paths through water.
- `rays`, `outline` and `streaks`: a starting model, and the guards against skipped cycles.
- `stages`: the course of the inversion, with `domain` for where the image may differ from water,
  `detection` for tissue that was missed, and `state` for what is saved after each step.
- `descent`: one step, from the gradient in `misfit`, the Hessian's bound in `curvature`, the
  effects of density and dispersion in `relations`, and the regularisation in `total_variation`.
- `diagnosis`: whether the finished image can be trusted.
- `report`, `quality` and `pictures`: what was found, scores against a truth, and the picture.

The unknown throughout is the contrast (c₀ / c)² - 1, where c₀ is the speed of the water. A constant
that was "set by trial" was chosen on simulated scans of generated phantoms.
"""
