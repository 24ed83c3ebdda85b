"""Solvers, Gaussian processes and graphs, on arrays alone."""
