"""The learned sweeps, which are the wave model's only weights, and how they are trained."""
