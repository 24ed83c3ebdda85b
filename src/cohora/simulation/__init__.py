"""Believable records with planted structure, and the truth behind them."""

from cohora.simulation.simulator import Simulation, simulate

__all__ = ["Simulation", "simulate"]
