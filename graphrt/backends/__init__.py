"""The devices. A back end knows kernels, conditionals and memory, and no operation by name."""
