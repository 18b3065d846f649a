// Comes after a user's source, and undoes the last lines of launch.cuh.
#pragma pop_macro("__global__")
#pragma pop_macro("__launch_bounds__")
#pragma pop_macro("__maxnreg__")
#pragma pop_macro("__grid_constant__")

// A wrapper's bounds are its kernel's, which may be none.
#undef GRAPHRT_ENTRY
#define GRAPHRT_ENTRY(symbol, Kernel)                                                                   \
  extern "C" __global__ void GRAPHRT_BOUNDS symbol(const __grid_constant__ Kernel::Args graphrt_args) { \
    Kernel::run(graphrt_args);                                                                          \
  }
