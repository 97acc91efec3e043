"""Fusee beside XLA: the programs, their measurement, and the performance page."""
