// Kernels for the tests of the SIMT header. Each collective writes one row of `out`.
#define KERNEL extern "C" __global__ void

constexpr unsigned kAll = 0xFFFFFFFF;

template <class T>
__device__ void shuffle_rows(T* out, const T* in, int operand, int width) {
  const unsigned i = threadIdx.x, n = blockDim.x;
  out[i] = __shfl_sync(kAll, in[i], operand, width);
  out[n + i] = __shfl_up_sync(kAll, in[i], operand, width);
  out[2 * n + i] = __shfl_down_sync(kAll, in[i], operand, width);
  out[3 * n + i] = __shfl_xor_sync(kAll, in[i], operand, width);
}

KERNEL shuffle_float32(float* out, const float* in, int operand, int width) {
  shuffle_rows(out, in, operand, width);
}

KERNEL shuffle_int64(long long* out, const long long* in, int operand, int width) {
  shuffle_rows(out, in, operand, width);
}

KERNEL vote(unsigned* out, const int* in) {
  const unsigned i = threadIdx.x, n = blockDim.x;
  out[i] = __ballot_sync(kAll, in[i]);
  out[n + i] = __any_sync(kAll, in[i]);
  out[2 * n + i] = __all_sync(kAll, in[i]);
  out[3 * n + i] = __syncthreads_count(in[i]);
  out[4 * n + i] = __syncthreads_or(in[i]) != 0;
  out[5 * n + i] = __syncthreads_and(in[i]) != 0;
}

// The halves of a warp take different paths, meet again, and then lose the threads past `limit`.
KERNEL diverge(int* out, int limit) {
  int value = threadIdx.x;
  if (threadIdx.x % 32 < 16) {
    value = __shfl_xor_sync(0x0000FFFF, value, 1);
    value = __shfl_xor_sync(0x0000FFFF, value, 2);
  } else {
    value = __shfl_xor_sync(0xFFFF0000, value, 4);
  }
  __syncwarp();
  value = __shfl_xor_sync(kAll, value, 16);
  if (threadIdx.x >= limit) return;
  out[threadIdx.x] = 1000 * __syncthreads_count(1) + value;
}

template <class T>
__device__ T block_sum(T value) {
  static __shared__ T warp_totals[32];
#pragma unroll
  for (int delta = 16; delta; delta /= 2) value += __shfl_down_sync(kAll, value, delta);
  if (threadIdx.x % warpSize == 0) warp_totals[threadIdx.x / warpSize] = value;
  __syncthreads();  // Every warp's total is stored before any is read.
  T total = 0;
  for (unsigned warp = 0; warp < blockDim.x / warpSize; ++warp) total += warp_totals[warp];
  return total;
}

// The block that finishes last adds up the others' sums.
KERNEL sum(double* out, double* partial, unsigned* finished, const double* in) {
  const double total = block_sum(__ldg(in + blockIdx.x * blockDim.x + threadIdx.x));
  if (threadIdx.x) return;
  partial[blockIdx.x] = total;
  __threadfence();
  if (atomicInc(finished, gridDim.x - 1) != gridDim.x - 1) return;
  *out = 0;
  for (unsigned block = 0; block < gridDim.x; ++block) *out += __ldcg(partial + block);
}

KERNEL indices(unsigned* out) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const unsigned position = block * blockDim.x * blockDim.y * blockDim.z + thread;
  out[position] = __shfl_xor_sync(kAll, position, 1);
}

KERNEL atomics(int* ints, unsigned long long* wide, float* real, unsigned short* narrow, int* displaced,
               const int* in) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(ints, in[i]);
  atomicMin(ints + 1, in[i]);
  atomicMax(ints + 2, in[i]);
  displaced[i] = atomicExch(ints + 3, in[i]);
  atomicAdd(wide, 1ull << 33);
  atomicAdd(real, in[i]);
  for (unsigned short seen = 0, expected = 1; seen != expected;) {
    expected = seen;
    seen = atomicCAS(narrow, expected, expected + 1);
  }
}

KERNEL bits(int* out, const int* in) {
  const unsigned i = threadIdx.x, n = blockDim.x;
  out[i] = __popc(in[i]);
  out[n + i] = __clz(in[i]);
  out[2 * n + i] = __ffs(in[i]);
  out[3 * n + i] = __float_as_int(sqrtf(fabsf(static_cast<float>(in[i]))));
  out[4 * n + i] = __popcll(__double_as_longlong(in[i]));
}
