// Open addressing with linear probing. The table has a power of two of slots, and a key is never kEmpty.
using Key = unsigned long long;

constexpr Key kEmpty = ~0ull;

__device__ unsigned first_slot(Key key) { return key * 0x9e3779b97f4a7c15 >> 32; }

// Sets `is_full` if a key finds no slot near its own.
extern "C" __global__ void insert(const Key* keys, int count, Key* slots, int* tallies, unsigned size,
                                  bool* is_full) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  for (unsigned step = 0; step < 32; ++step) {
    const unsigned slot = (first_slot(keys[i]) + step) & (size - 1);
    const Key owner = atomicCAS(slots + slot, kEmpty, keys[i]);
    if (owner == kEmpty || owner == keys[i]) {
      atomicAdd(tallies + slot, 1);
      return;
    }
  }
  *is_full = true;
}

extern "C" __global__ void look_up(const Key* keys, int count, const Key* slots, const int* tallies,
                                   unsigned size, int* found) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  unsigned slot = first_slot(keys[i]) & (size - 1);
  while (slots[slot] != keys[i]) slot = (slot + 1) & (size - 1);
  found[i] = tallies[slot];
}
