"""Packages that a simulated run finds ahead of the real ones: this folder goes first on its PYTHONPATH."""
