"""Time-dependent equations on periodic domains, and the sets of trajectories that they generate."""
