"""The compilers, and the disk cache of what they make."""
