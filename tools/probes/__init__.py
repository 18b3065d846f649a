"""Probes of what the CUDA back end takes for granted and no document promises."""
