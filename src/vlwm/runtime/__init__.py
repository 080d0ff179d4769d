"""Devices, ranks, workers, files, pictures and the console."""
