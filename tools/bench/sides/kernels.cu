#include <graphrt/tile.cuh>

__global__ void saxpy(float a, const float* x, const float* y, float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = a * x[i] + y[i];
}

__global__ void shift(float* x, float step, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] += step;
}

template <int kThreads, int kItems>
__global__ void row_sums(const float* rows, float* sums) {
  float items[kItems];
  graphrt::tile::load(items, rows + blockIdx.x * kThreads * kItems, kThreads * kItems);
  const float sum = graphrt::tile::reduce(items);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
