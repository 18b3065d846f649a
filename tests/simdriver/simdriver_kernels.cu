// Kernels for the tests of the driver. Those with a `planted` parameter have a bug when it is non-zero.
#define KERNEL extern "C" __global__ void

extern "C" __device__ void cudaGraphSetConditional(unsigned long long, unsigned int);

KERNEL store(int* out, int value) { *out = value; }

KERNEL add(int* out, int value) { *out += value; }

KERNEL copy(int* out, const int* in) { *out = *in; }

KERNEL add_at(float* out, long long index) { out[index] += 1; }

KERNEL divide(int* out, int divisor) { *out /= divisor; }

KERNEL set_condition(unsigned long long handle, const int* value) { cudaGraphSetConditional(handle, *value); }

KERNEL continue_below(unsigned long long handle, const int* value, int limit) {
  cudaGraphSetConditional(handle, *value < limit);
}

KERNEL log_value(int* log, int value) { log[1 + log[0]++] = value; }

KERNEL log_order(int* log) { log[1 + atomicAdd(log, 1)] = blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL __launch_bounds__(256) reverse(int* out, int planted) {
  __shared__ alignas(16) int tile[256];
  tile[threadIdx.x] = threadIdx.x;
  if (!planted) __syncthreads();
  out[threadIdx.x] = tile[255 - threadIdx.x];
}

KERNEL shared_at(float* out, int write_at, int read_at) {
  __shared__ float tile[8];
  tile[write_at + blockIdx.x] = 1;
  __syncthreads();
  out[blockIdx.x] = tile[read_at + (gridDim.x - 1 - blockIdx.x)];
}

KERNEL rotate_dynamic(int* out) {
  extern __shared__ __align__(16) int ring[];
  ring[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = ring[(threadIdx.x + 1) % blockDim.x];
}

KERNEL split_barrier(int* out, int planted) {
  if (planted && threadIdx.x < 32) {
    __syncthreads();
    out[0] = 1;
  } else {
    out[0] = 2;
    __syncthreads();
  }
}

KERNEL partial_shuffle(int* out, int planted) {
  if (threadIdx.x < 16) *out = __shfl_sync(planted ? 0xFFFFFFFF : 0xFFFF, 7, 0);
  __syncthreads();
}

struct alignas(16) Pack {
  float values[4];
};

KERNEL copy_pack(float* out, const float* in, int out_offset, int in_offset) {
  const Pack pack = *reinterpret_cast<const Pack*>(in + in_offset);
  *reinterpret_cast<Pack*>(out + out_offset) = pack;
}

KERNEL first_if_aligned(float* out, const float* in, int offset) {
  const Pack* pack = reinterpret_cast<const Pack*>(in + offset);
  *out = reinterpret_cast<unsigned long long>(pack) % alignof(Pack) ? -1 : pack->values[0];
}

struct Large {
  double scale;
  int values[2000];
};

KERNEL mixed_parameters(signed char small, double* out, const __grid_constant__ Large large, short last) {
  *out = small + large.scale * large.values[1999] + last;
}
