#ifndef GRAPHRT_INLINE  // The signature is read with no prelude.
#include "cuda/prelude.cuh"
#endif

__global__ void philox(const unsigned long long* in, unsigned long long* out) {
  const auto bits = graphrt::op::philox(in[2], in[1], in[0]);
  out[0] = bits.low, out[1] = bits.high;
}
