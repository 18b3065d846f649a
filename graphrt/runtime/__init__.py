"""Executables: binding arrays, planning for their shapes, and launching."""
