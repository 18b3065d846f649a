"""Tools for developing graphrt. They are not installed with it."""
