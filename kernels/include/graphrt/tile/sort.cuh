// Part of <graphrt/tile.cuh>: a stable merge sort, for blocks of at most kMaxThreads threads.
//
// It takes kMaxThreads * kItems times the larger of a key and a value in shared memory.
#pragma once

namespace graphrt::tile {

// Finds where each key belongs. In each round, runs of sorted keys merge in pairs: a key's new place is its
// place in its own run, plus the number of the other run's keys that go before it.
template <class Key, int kItems, class Order>
__device__ __forceinline__ void find_places(const Key (&keys)[kItems], int (&places)[kItems], int count,
                                            Order precedes, Key* shared) {
#pragma unroll
  for (int i = 0; i < kItems; ++i) places[i] = thread_rank() * kItems + i;
  for (int run = 1; run < count; run *= 2) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (places[i] < count) shared[places[i]] = keys[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (places[i] >= count) continue;
      const bool is_later_run = places[i] & run;
      const int other = (places[i] & -run) ^ run;
      int low = other;
      for (int high = other + run < count ? other + run : count; low < high;) {
        const int middle = (low + high) / 2;
        if (is_later_run ? !precedes(keys[i], shared[middle]) : precedes(shared[middle], keys[i])) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      places[i] = (places[i] & ~run) + low - other;
    }
    __syncthreads();
  }
}

template <class Item, int kItems>
__device__ __forceinline__ void move_to_places(Item (&items)[kItems], const int (&places)[kItems], int count,
                                               Item* shared) {
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    if (places[i] < count) shared[places[i]] = items[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    if (places[i] < count) items[i] = shared[thread_rank() * kItems + i];
  }
  __syncthreads();
}

template <int kMaxThreads, class Order, int kItems, class Key, class... Values>
__device__ __forceinline__ void sort_with(long long wanted, Order precedes, Key (&keys)[kItems],
                                          Values (&... values)[kItems]) {
  if (block_size() > kMaxThreads) __trap();
  constexpr int kBytes =
      (sizeof(Key) + ... + (sizeof(Values) > sizeof(Key) ? sizeof(Values) - sizeof(Key) : 0));
  __shared__ __align__(16) char shared[kMaxThreads * kItems * kBytes];
  const int count = wanted < block_size() * kItems ? int(wanted) : block_size() * kItems;
  int places[kItems];
  find_places(keys, places, count, precedes, reinterpret_cast<Key*>(shared));
  move_to_places(keys, places, count, reinterpret_cast<Key*>(shared));
  (move_to_places(values, places, count, reinterpret_cast<Values*>(shared)), ...);
}

template <int kMaxThreads, class Key, int kItems, class Order = Ascending>
__device__ __forceinline__ void sort(Key (&keys)[kItems], long long count = kWholeTile, Order precedes = {}) {
  sort_with<kMaxThreads>(count, precedes, keys);
}

template <int kMaxThreads, class Key, class Value, int kItems, class Order = Ascending>
__device__ __forceinline__ void sort_pairs(Key (&keys)[kItems], Value (&values)[kItems],
                                           long long count = kWholeTile, Order precedes = {}) {
  sort_with<kMaxThreads>(count, precedes, keys, values);
}

}  // namespace graphrt::tile
