// What the threads of a block do together, for a block of any size and shape.
//
// A tile is kItems items for each thread: the thread of rank r holds items r * kItems and those after it.
// Only the first `count` items take part. Every thread of the block must make the same call, with the same
// `count`. An operation need only be associative, and is applied in an order that follows from the sizes
// alone.
#pragma once

namespace graphrt::tile {

constexpr int kWholeTile = 0x7fffffff;

__device__ __forceinline__ int thread_rank() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ int block_size() { return blockDim.x * blockDim.y * blockDim.z; }

// Operations and orders. As in NumPy, NaN wins a minimum or a maximum, and sorts as the greatest.

struct Sum {
  template <class Item>
  __device__ __forceinline__ Item operator()(Item a, Item b) const {
    return a + b;
  }
};

struct Min {
  template <class Item>
  __device__ __forceinline__ Item operator()(Item a, Item b) const {
    return b < a || b != b ? b : a;
  }
};

struct Max {
  template <class Item>
  __device__ __forceinline__ Item operator()(Item a, Item b) const {
    return a < b || b != b ? b : a;
  }
};

struct Ascending {
  template <class Item>
  __device__ __forceinline__ bool operator()(Item a, Item b) const {
    return a < b || (b != b && a == a);
  }
};

struct Descending {
  template <class Item>
  __device__ __forceinline__ bool operator()(Item a, Item b) const {
    return Ascending()(b, a);
  }
};

template <class Item>
struct Indexed {
  Item value;
  int index;
};

}  // namespace graphrt::tile

#include "tile/memory.cuh"
#include "tile/reduce.cuh"
#include "tile/sort.cuh"
