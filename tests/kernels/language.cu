#include <cuda_fp16.h>
#include <math.h>
#include <stdint.h>

#include <cfloat>

// Each kernel writes rows of `out`, with a column for each thread.
#define PUT(...) out[row++ * blockDim.x + threadIdx.x] = (__VA_ARGS__)

__global__ void warps(const int* x, long long* out) {
  const int value = x[threadIdx.x], lane = threadIdx.x % 32;
  int row = 0, are_equal;
  PUT(__shfl_sync(~0u, value, 5, 8));
  PUT(__shfl_up_sync(~0u, value * (1ll << 40), 3));
  PUT(__shfl_down_sync(~0u, double(value), 2));
  PUT(__shfl_xor_sync(~0u, value, 17));
  PUT(__ballot_sync(~0u, value > 2));
  PUT(__any_sync(~0u, value > 4) + 2 * __all_sync(~0u, value < 5));
  PUT(__match_any_sync(~0u, value));
  PUT(__match_all_sync(~0u, threadIdx.x < 32 ? 7 : value, &are_equal));
  PUT(__reduce_add_sync(~0u, value));
  PUT(__reduce_max_sync(lane < 16 ? 0xffff : 0xffff0000, value));
  __syncwarp();
  PUT(__syncthreads_count(value == 1));
}

// The first lane of those that are here reserves room for all of them.
__global__ void compact(const int* x, int* out, int* count) {
  const int value = x[blockIdx.x * blockDim.x + threadIdx.x], lane = threadIdx.x % 32;
  if (value < 3) return;
  const unsigned active = __activemask();
  int first;
  if (lane == __ffs(active) - 1) first = atomicAdd(count, __popc(active));
  out[__shfl_sync(active, first, __ffs(active) - 1) + __popc(active & ((1u << lane) - 1))] = value;
}

__global__ void atomics(const int* x, int* narrow, unsigned long long* wide, float* single, double* twice,
                        __half* small) {
  const int value = x[blockIdx.x * blockDim.x + threadIdx.x];
  atomicAdd(narrow, value), atomicSub(narrow + 1, value), atomicMin(narrow + 2, -value),
      atomicMax_block(narrow + 3, 0);
  atomicOr(narrow + 4, 1 << value), atomicXor(narrow + 5, value), atomicInc((unsigned*)narrow + 6, 6);
  atomicAdd(narrow + 8, atomicExch(narrow + 7, value));
  atomicAdd(wide, 1ull << 33), atomicMax(wide + 1, 1ull << (35 + value));
  for (unsigned long long seen = 0, expected = 1; seen != expected;) {
    expected = seen;
    seen = atomicCAS(wide + 2, expected, expected + value);
  }
  __threadfence();
  atomicAdd(single, value), atomicAdd(twice, 0.5), atomicAdd(small, __int2half_rn(value == 0));
}

__global__ void floats(const float* x, double* out) {
  const float v = x[threadIdx.x];
  float sine, cosine;
  sincosf(v, &sine, &cosine);
  int row = 0;
  PUT(sqrt(v) + rsqrtf(v));
  PUT(exp(v) + __expf(-v) + logf(v) + log1p(double(v)));
  PUT(pow(v, 2) + powf(v, 1.5f) + pow(2, v));
  PUT(sine - cosine + tanh(v) + sinpif(v) + cospi(double(v)));
  PUT(erff(v) + normcdf(v) + lgamma(v));
  PUT(min(v, 1.0f) + max(v, 2.0) + fminf(v, NAN) + abs(-v) + __saturatef(v));
  PUT(roundf(v) + 10 * rintf(v) + 100 * __float2int_ru(v) + 1000 * __float2uint_rn(-v));
  PUT(fmaf(v, v, M_PI) + hypot(v, 2) + norm3df(v, 1, 2) + isinf(v * FLT_MAX) + std::floor(v));
}

__global__ void bits(const uint32_t* x, uint64_t* out) {
  const uint32_t v = x[threadIdx.x];
  int row = 0;
  PUT(__popc(v) + 100 * __clz(v) + 10000 * __ffs(v));
  PUT(__brev(v));
  PUT(__umulhi(v, 0x9e3779b9));
  PUT(__umul64hi(uint64_t(v) << 31, 1ull << 40));
  PUT(__byte_perm(v, 0, 0x0123));
  PUT(__funnelshift_l(v, v, 8));
  PUT(__float_as_uint(__uint2float_rn(v)));
  PUT(min(v, 1000) + __ldg(x));
}

__global__ void halves(const __half* x, const half2* pairs, half scale, half* out) {
  const half v = x[threadIdx.x];
  int row = 0;
  PUT(v * scale + v);
  PUT(__hfma(v, v, scale));
  PUT(v > scale ? hsqrt(v) : -v);
  PUT(__double2half(1 + 0x1p-11 + 0x1p-40 * __half2float(v)));
  PUT(__high2half(__hmul2(pairs[threadIdx.x / 2], __half2half2(scale))));
}

extern __shared__ float everywhere[];
__device__ float neighbour() { return everywhere[(threadIdx.x + 1) % blockDim.x]; }

__global__ void rotate(float* x) {
  everywhere[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = neighbour();
}
