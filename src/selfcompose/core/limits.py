"""The largest problems that the solvers take. These bound memory; none is a limit of a method."""

MAP_POINTS = 2**25
"""Points in one map that an equation is solved on: 5792² or 322³."""

FACTORISED_POINTS = 2**22
"""Points in a 2D scatterer whose stencil is factorised, at about a kilobyte for each point.

A larger scatterer is solved by the sweeps.
"""

IMPEDANCE_POINTS = {2: 2**21, 3: 2**17}
"""Points in a map with the impedance boundary, by dimension. Its sparse LU fills in more in 3D."""

SIMULATED_ELEMENTS = 8192
"""Elements in a simulated scan. All pairs of so many take half a gigabyte for each frequency."""
