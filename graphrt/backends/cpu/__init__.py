"""The CPU back end: a flat program of native calls and jumps."""
