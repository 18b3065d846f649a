// Part of <graphrt/tile.cuh>: reductions and scans. Each also takes one value for each thread, in place of a
// tile.
#pragma once

namespace graphrt::tile {

// How many threads hold any of the first `count` items.
template <int kItems>
__device__ __forceinline__ int threads_holding(long long count) {
  return count >= block_size() * kItems ? block_size() : (int(count) + kItems - 1) / kItems;
}

// Every thread gets the result, which is unspecified if `count` is 0.
template <class Item, class Operation = Sum>
__device__ __forceinline__ Item reduce(const Item& own, Operation operation = {},
                                       long long count = kWholeTile) {
  Item value = own;
  __shared__ Uninitialised<Item, 32> totals;
  const int rank = thread_rank(), lane = rank % 32, threads = threads_holding<1>(count);
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const Item later = shuffle(value, lane + step, warp_lanes());
    if (lane + step < 32 && rank + step < threads) value = operation(value, later);
  }
  if (lane == 0) totals[rank / 32] = value;
  __syncthreads();
  Item total = totals[0];
  for (int warp = 1; warp * 32 < threads; ++warp) total = operation(total, totals[warp]);
  __syncthreads();  // They are read before another call overwrites them.
  return total;
}

template <class Item, int kItems, class Operation = Sum>
__device__ __forceinline__ Item reduce(const Item (&items)[kItems], Operation operation = {},
                                       long long count = kWholeTile) {
  Item value = items[0];
#pragma unroll
  for (int i = 1; i < kItems; ++i) {
    if (thread_rank() * kItems + i < count) value = operation(value, items[i]);
  }
  return reduce(value, operation, threads_holding<kItems>(count));
}

// Reduces each group of `count` threads that are `step` apart, both powers of two, in a block of kThreads
// along x. The operation must also commute. The group's first thread gets the result.
template <int kThreads, class Item, class Operation>
__device__ __forceinline__ Item reduce_groups(Item value, Operation operation, int count, int step = 1) {
  const int span = count * step;
  for (int mask = step; mask < span && mask < 32; mask *= 2)
    value = operation(value, shuffle(value, threadIdx.x ^ mask));
  if (count == 1 || span <= 32) return value;

  __shared__ Uninitialised<Item, kThreads> values;
  values[threadIdx.x] = value;
  __syncthreads();
  if (int(threadIdx.x & (span - 1)) < step) {
    const int stride = step < 32 ? 32 : step;
    for (int other = stride; other < span; other += stride)
      value = operation(value, values[threadIdx.x + other]);
  }
  __syncthreads();  // They are read before another call overwrites them.
  return value;
}

// The item that `wins` against all others, and its place in the tile. NaN wins, and of two equals the first.
template <class Item, int kItems, class Wins>
__device__ __forceinline__ Indexed<Item> best(const Item (&items)[kItems], long long count, Wins wins) {
  Indexed<Item> indexed[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) indexed[i] = {items[i], thread_rank() * kItems + i};
  const auto better = [=](Indexed<Item> a, Indexed<Item> b) {
    return a.value == a.value && (b.value != b.value || wins(b.value, a.value)) ? b : a;
  };
  const Indexed<Item> result = reduce(indexed, better, count);
  return {result.value, count > 0 ? result.index : -1};
}

template <class Item, int kItems>
__device__ __forceinline__ Indexed<Item> argmin(const Item (&items)[kItems], long long count = kWholeTile) {
  return best(items, count, Ascending());
}

template <class Item, int kItems>
__device__ __forceinline__ Indexed<Item> argmax(const Item (&items)[kItems], long long count = kWholeTile) {
  return best(items, count, Descending());
}

template <class Item>
__device__ __forceinline__ Indexed<Item> argmin(const Item& value, long long count = kWholeTile) {
  Item items[] = {value};
  return argmin(items, count);
}

template <class Item>
__device__ __forceinline__ Indexed<Item> argmax(const Item& value, long long count = kWholeTile) {
  Item items[] = {value};
  return argmax(items, count);
}

// Replaces each item with the reduction of those up to it. Returns that of all, and sets `before` to that of
// the earlier threads' items, which means nothing in the first thread.
template <class Item, int kItems, class Operation>
__device__ __forceinline__ Item scan(Item (&items)[kItems], Operation operation, long long count,
                                     Item& before) {
  __shared__ Uninitialised<Item, 32> totals;
  const int rank = thread_rank(), lane = rank % 32, threads = threads_holding<kItems>(count);
  Item running = items[0];
#pragma unroll
  for (int i = 1; i < kItems; ++i) {
    if (rank * kItems + i < count) items[i] = running = operation(running, items[i]);
  }
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const Item earlier = shuffle(running, lane - step, warp_lanes());
    if (lane >= step && rank < threads) running = operation(earlier, running);
  }
  before = shuffle(running, lane - 1, warp_lanes());
  if (lane == 31 ? rank < threads : rank == threads - 1) totals[rank / 32] = running;
  __syncthreads();
  Item total = totals[0];
  for (int warp = 1; warp * 32 < threads; ++warp) {
    if (warp == rank / 32 && rank < threads) before = lane == 0 ? total : operation(total, before);
    total = operation(total, totals[warp]);
  }
  __syncthreads();  // They are read before another call overwrites them.
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    if (rank > 0 && rank * kItems + i < count) items[i] = operation(before, items[i]);
  }
  return total;
}

// In place. Returns the total, which is unspecified if `count` is 0.
template <class Item, int kItems, class Operation = Sum>
__device__ __forceinline__ Item inclusive_scan(Item (&items)[kItems], Operation operation = {},
                                               long long count = kWholeTile) {
  Item before = items[0];
  return scan(items, operation, count, before);
}

// In place, starting from `initial`. Returns the total, which is the `initial` of a tile that follows this
// one.
template <class Item, int kItems, class Operation = Sum>
__device__ __forceinline__ Item exclusive_scan(Item (&items)[kItems],
                                               typename Exactly<Item>::Type initial = {},
                                               Operation operation = {}, long long count = kWholeTile) {
  const int first = thread_rank() * kItems;
  Item before = initial;
  const Item total = scan(items, operation, count, before);
#pragma unroll
  for (int i = kItems - 1; i > 0; --i) {
    if (first + i < count) items[i] = operation(initial, items[i - 1]);
  }
  if (first < count) items[0] = first == 0 ? initial : operation(initial, before);
  return count > 0 ? operation(initial, total) : initial;
}

// These two return the thread's own result.

template <class Item, class Operation = Sum>
__device__ __forceinline__ Item inclusive_scan(const Item& value, Operation operation = {},
                                               long long count = kWholeTile) {
  Item items[] = {value};
  inclusive_scan(items, operation, count);
  return items[0];
}

template <class Item, class Operation = Sum>
__device__ __forceinline__ Item exclusive_scan(const Item& value, typename Exactly<Item>::Type initial = {},
                                               Operation operation = {}, long long count = kWholeTile) {
  Item items[] = {value};
  exclusive_scan(items, initial, operation, count);
  return items[0];
}

}  // namespace graphrt::tile
