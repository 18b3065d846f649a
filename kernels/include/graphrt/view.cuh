// A kernel parameter that takes any Array of its dtype and rank, strided or not.
#pragma once

namespace graphrt {

// View<const T, N> only reads. Nothing checks an index.
template <class Item, int kRank>
struct View {
  Item* data;  // Item (0, 0, ...).
  long long shape[kRank ? kRank : 1];
  long long strides[kRank ? kRank : 1];  // In items. They may be zero or negative.

  template <class... Indices>
  __device__ __forceinline__ Item& operator()(Indices... indices) const {
    static_assert(sizeof...(Indices) == kRank, "a View takes one index for each dimension");
    long long offset = 0;
    int axis = 0;
    ((offset += indices * strides[axis++]), ...);
    return data[offset];
  }

  __device__ __forceinline__ Item& operator[](long long index) const { return (*this)(index); }

  __device__ __forceinline__ long long size() const {
    long long count = 1;
    for (int axis = 0; axis < kRank; ++axis) count *= shape[axis];
    return count;
  }
};

}  // namespace graphrt
