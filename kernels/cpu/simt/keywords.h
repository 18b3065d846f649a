// CUDA's qualifiers and built-in variables.
#pragma once

#include "thread.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
// A host thread runs one block at a time, so what belongs to the host thread belongs to the block.
#define __shared__ thread_local
#define GRAPHRT_DYNAMIC_SHARED(name, ...) \
  __VA_ARGS__* const name = static_cast<__VA_ARGS__*>(::graphrt::simt::self->block->dynamic_shared)

using size_t = decltype(sizeof(0));
using ptrdiff_t = __PTRDIFF_TYPE__;

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 size) : dim3(size.x, size.y, size.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

static thread_local uint3 threadIdx, blockIdx;
static thread_local dim3 blockDim, gridDim;
constexpr int warpSize = graphrt::simt::kWarpSize;

namespace graphrt::simt {

static thread_local Thread* self;

static inline void resume(Thread& thread) {
  self = &thread;
  threadIdx = thread.index;
}

// A ThreadBody calls this before the kernel.
static inline void enter(Thread& thread) {
  blockIdx = thread.block->index;
  // Not assignments, which g++ routes through a temporary that stalls on store forwarding.
  __builtin_memcpy(static_cast<void*>(&blockDim), &thread.block->shape, sizeof blockDim);
  __builtin_memcpy(static_cast<void*>(&gridDim), &thread.block->grid, sizeof gridDim);
  resume(thread);
}

}  // namespace graphrt::simt
