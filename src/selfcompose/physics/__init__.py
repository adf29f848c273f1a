"""Equations and their classical solvers. Nothing here is learned."""
