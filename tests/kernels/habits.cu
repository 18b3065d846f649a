#include <math.h>

#define Kernel 3
#define Type int
typedef unsigned long long uint64_t;

struct Storage {
  __device__ ~Storage() {}
  unsigned items[32];
};

template <class T>
__device__ T& as_storage() {
  extern __shared__ __align__(8) unsigned char bytes[];
  return reinterpret_cast<T&>(bytes);
}

__global__ void __launch_bounds__(512 >> 4) habits(unsigned* out, dim3 size) {
  extern int __shared__ first[], second[];
  __shared__ Storage own;
  const int2 at = {blockIdx.x * blockDim.x + threadIdx.x, 0};
  as_storage<Storage>().items[at.x] = own.items[at.x] = at.x;
  __syncthreads();
  out[at.x] = ((unsigned*)&first)[31 - at.x];
  out[32 + at.x] = blockDim.x + size.z;
  out[64 + at.x] = second[own.items[at.x]];
  out[96 + at.x] = __float2uint_rz(-1.0f - at.x);
}
