"""C++ for array expressions. The loops around it are written by hand, in `kernels/`."""
