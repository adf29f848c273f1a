"""Time-harmonic waves: -Δu - k²u = δ, with time as exp(-iωt).

Lengths are in grid cells throughout, so a wavenumber is in radians per cell.
"""
