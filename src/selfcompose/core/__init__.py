"""What every job builds on: the loop, networks, Krylov steps, grids, metrics and errors."""
