"""The numerical methods for time-harmonic waves. Nothing here is learned.

The equation is -Δu - k²u = δ, with time as exp(-iωt). `acoustics.py` converts from SI units, and
everywhere else lengths are in grid cells, so that a wavenumber is in radians per cell.

Start with `scattering.py`, which states the problem, and `iteration.py`, which solves it.
"""
