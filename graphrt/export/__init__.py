"""Graphs for other tools: DOT, pictures and networkx."""
