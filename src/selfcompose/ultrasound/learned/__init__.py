"""The wave backbone, and the learned sweeps from which it takes its corrections."""
