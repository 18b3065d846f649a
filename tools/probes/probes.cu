// The kernels of the probes. Every argument is one 8-byte word, or a struct of them.
#include "include/graphrt/ptx.cuh"

using u64 = unsigned long long;

struct Large {
  u64 words[4000];
};

extern "C" {

__global__ void set_condition(u64 handle, u64 value) { cudaGraphSetConditional(handle, unsigned(value)); }

__global__ void add(u64* total, u64 amount) { *total += amount; }

// Keeps a loop going until it has made `passes` passes, and leaves the counter ready for another start.
__global__ void count_pass(u64 handle, u64* counter, u64 passes) {
  *counter = (*counter + 1) % passes;
  cudaGraphSetConditional(handle, *counter != 0);
}

__global__ void go_on_until_told(u64 handle, const volatile u64* stop) {
  cudaGraphSetConditional(handle, *stop == 0);
}

// Adds the last of its words to the log, whose first item is its length.
__global__ void log_last_word(u64* log, const __grid_constant__ Large large) {
  log[++log[0]] = large.words[3999];
}

// The block that finishes last adds up what all wrote, and alone decides whether the loop goes on.
__global__ void last_block_decides(u64 handle, u64* parts, unsigned* ticket, u64* pass, u64* total,
                                   u64 passes) {
  if (threadIdx.x == blockDim.x - 1) parts[blockIdx.x] = *pass;
  __threadfence();
  __syncthreads();
  if (threadIdx.x != 0 || atomicInc(ticket, gridDim.x - 1) != gridDim.x - 1) return;
  __threadfence();
  for (unsigned block = 0; block < gridDim.x; ++block) *total += parts[block];
  cudaGraphSetConditional(handle, ++*pass < passes);
}

__global__ void pass_it_on(u64* tickets, volatile u64* posts) {
  if (threadIdx.x != 0) return;
  const u64 ticket = atomicAdd(tickets, 1ull);
  while (ticket > 0 && posts[ticket - 1] == 0) {
  }
  posts[ticket] = ticket > 0 ? posts[ticket - 1] + 1 : 1;
}

__global__ void measure_timer_step(u64* step) {
  const u64 start = graphrt::global_nanoseconds();
  for (int i = 0; i < 10'000'000 && *step == 0; ++i) *step = graphrt::global_nanoseconds() - start;
}

}  // extern "C"
