"""Branches, loops and inclusion: how each is recorded, and how it is lowered to conditional nodes."""
