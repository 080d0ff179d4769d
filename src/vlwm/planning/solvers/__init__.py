"""Solvers: from a cost, a start and noise to the best actions."""
