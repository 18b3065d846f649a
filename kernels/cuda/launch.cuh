// The wrapper of a user's kernel, and what comes before that kernel's source.
#pragma once

#include "cuda/prelude.cuh"
#ifdef GRAPHRT_SIMT
#include "cpu/simt/library.h"
#endif
#include "user/arguments.cuh"
#include "user/assert.cuh"

namespace graphrt {

// What the kernel takes for blockIdx.x and gridDim.x, in a source that is compiled with GRAPHRT_COUNTED_GRID.
static __shared__ u32 counted_block, counted_blocks;

template <auto kKernel, unsigned kTraits, int kWords, class Sources>
struct UserLaunch {
  using Args = LaunchArgs<kWords>;

  GRAPHRT_INLINE static void run(const Args& args) {
    if (kTraits & kIsGuarded && first_failure(args.status) <= args.epoch) return;
    if constexpr (kTraits & kAsserts) prepare_for_assertions(args);
    if constexpr (kTraits & kIsCounted) {
      const u32 blocks = u32(*args.blocks.get());
      for (u32 block = blockIdx.x; block < blocks; block += gridDim.x) {
        if (threadIdx.x + threadIdx.y + threadIdx.z == 0) counted_block = block, counted_blocks = blocks;
        __syncthreads();
        Sources::template call<kKernel>(kKernel, args.words);
        // A thread that has left such a kernel must exit, or the others would wait for it. Its grid is large
        // enough.
        if constexpr (kTraits & kCooperates) return;
        __syncthreads();
      }
    } else {
      Sources::template call<kKernel>(kKernel, args.words);
    }
  }
};

}  // namespace graphrt

#ifdef GRAPHRT_COUNTED_GRID
#define blockIdx (uint3{::graphrt::counted_block, 0, 0})
#define gridDim (dim3(::graphrt::counted_blocks, 1, 1))
#endif

// The user's kernels become functions, which NVRTC inlines by itself. Forcing that would break their
// explicit instantiations.
#undef __global__
#undef __launch_bounds__
#undef __maxnreg__
#undef __grid_constant__
#define __global__ __device__
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __grid_constant__
