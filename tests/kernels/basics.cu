#include <graphrt/view.cuh>

extern "C" __global__ void saxpy(float a, const float* __restrict__ x, float* __restrict__ y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

namespace algebra {
template <class T, int kFactor>
__global__ void scale(T* x, long long n) {
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    x[i] *= kFactor;
}
template __global__ void scale<double, 3>(double*, long long);
}  // namespace algebra

__device__ __noinline__ int flat_block() {
  return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}

// Each thread writes where it is.
__global__ void coordinates(int (*out)[6]) {
  const int threads = blockDim.x * blockDim.y * blockDim.z;
  int* row =
      out[flat_block() * threads + (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x];
  row[0] = blockIdx.z, row[1] = blockIdx.y, row[2] = blockIdx.x;
  row[3] = threadIdx.z, row[4] = threadIdx.y, row[5] = threadIdx.x;
}

// Counts the threads, and notes the size of the grid.
__global__ void census(int* out) {
  atomicAdd(out, 1);
  atomicMax(out + 1, int(gridDim.x));
  atomicMax(out + 2, flat_block() + 1);
}

__global__ void census_with_a_barrier(int* out) {
  if (threadIdx.x % 2) return;
  const int count = __syncthreads_count(true);
  if (threadIdx.x == 0) atomicAdd(out, 2 * count);
  atomicMax(out + 1, int(gridDim.x));
  atomicMax(out + 2, flat_block() + 1);
}

enum class Mode : int { kOff, kOn };

__global__ void scalars(double* out, bool a, char b, unsigned short c, long d, size_t e, float f, double g,
                        float3 h, Mode i, const void* nothing) {
  const double values[] = {
      double(a),       double(b), double(c), double(d), double(e), f, g, h.x, h.z, double(i == Mode::kOn),
      double(!nothing)};
  for (double value : values) *out++ = value;
}

__global__ void count_down(int from, int* counter, int* seen) {
  seen[blockIdx.x] = from;
  atomicSub(counter, 1);
}

__global__ void add_views(graphrt::View<const float, 2> a, graphrt::View<const float, 2> b,
                          graphrt::View<float, 2> out) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i < out.shape[0] && j < out.shape[1]) out(i, j) = a(i, j) + b(i, j);
}

__global__ void swap_pairs(const float4* x, graphrt::View<float2, 1> out) {
  const float4 item = x[threadIdx.x];
  out[threadIdx.x] = make_float2(item.w + item.y, item.z + item.x);
}

template <int kThreads>
__global__ void __launch_bounds__(kThreads, 2) reverse(int* x) {
  __shared__ alignas(16) int tile[kThreads];
  extern __shared__ int more[];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  tile[threadIdx.x] = x[i];
  more[threadIdx.x + 15000] = blockDim.x;
  __syncthreads();
  x[i] = tile[blockDim.x - 1 - threadIdx.x] * more[15000];
}

// Each thread's array must stay its own, however the threads are run.
__global__ void private_histogram(const int* x, int* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  int bins[4] = {};
#pragma unroll
  for (int k = 0; k < 3; ++k) ++bins[x[3 * i + k]];
  out[i] = bins[x[3 * i]];
}
