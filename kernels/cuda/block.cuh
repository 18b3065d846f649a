// What the threads of a block, and the blocks of a grid, do together. Every thread of the block makes these
// calls.
#pragma once

#include "cuda/prelude.cuh"

namespace graphrt {

template <class T>
GRAPHRT_INLINE T shuffle_xor(T value, int mask) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (u32& word : words) word = __shfl_xor_sync(kFullWarp, word, mask);
  memcpy(&value, words, sizeof(T));
  return value;
}

// Merges the states of each group of `count` threads that are `step` apart, both powers of two, in a fixed
// tree. The group's first thread gets the result.
template <class Reducer>
GRAPHRT_INLINE typename Reducer::State merge_group(typename Reducer::State state, int count, int step = 1) {
  const int span = count * step;
  for (int mask = step; mask < lesser(span, kWarpSize); mask *= 2)
    state = Reducer::merge(state, shuffle_xor(state, mask));
  if (count == 1 || span <= kWarpSize) return state;

  __shared__ typename Reducer::State states[kBlockThreads];
  states[threadIdx.x] = state;
  __syncthreads();  // Every warp's state is stored before any is read.
  if (int(threadIdx.x & (span - 1)) < step) {
    const int stride = greater_of(step, kWarpSize);
    for (int other = stride; other < span; other += stride)
      state = Reducer::merge(state, states[threadIdx.x + other]);
  }
  __syncthreads();  // They are read before another call overwrites them.
  return state;
}

// True in the last of `blocks` blocks to call it with this ticket, which then sees all that the others wrote
// before. The ticket wraps back to zero, ready for the next execution.
GRAPHRT_INLINE bool is_last_block(u32* ticket, u32 blocks) {
  if (blocks == 1) {
    __syncthreads();  // The block's own writes are done.
    return true;
  }
  __threadfence();  // This thread's writes are visible before the ticket is taken.
  __syncthreads();
  const bool is_last = __syncthreads_or(threadIdx.x == 0 && atomicInc(ticket, blocks - 1) == blocks - 1);
  if (is_last) __threadfence();  // No read is served from before the ticket was seen.
  return is_last;
}

}  // namespace graphrt
