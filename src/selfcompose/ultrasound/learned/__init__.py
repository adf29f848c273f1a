"""The learned sweeps, which hold all of the wave model's weights."""
