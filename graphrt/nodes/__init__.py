"""A file for each kind of operation: its public functions, their checks, and the kernels that they become."""
