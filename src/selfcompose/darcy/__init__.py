"""Darcy flow: -div(a grad u) = f, with u = 0 on the boundary."""
