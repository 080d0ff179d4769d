"""Replaying a pure function of tensors as a graph, which spares the cost of starting each of its small operations."""
