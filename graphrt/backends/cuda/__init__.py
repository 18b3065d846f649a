"""The CUDA back end: one explicit graph, through the driver API."""
