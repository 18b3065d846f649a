// Copies between two layouts of one shape, an element to a thread. `layout` holds the shape, the target's
// strides and the source's, one after another.
extern "C" __global__ void cupy_strided_copy(char* target, const char* source, const long long* layout,
                                             long long rank, long long count, long long item_bytes) {
  long long rest = blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x;
  if (rest >= count) return;
  for (long long axis = rank - 1; axis >= 0; --axis) {
    const long long index = rest % layout[axis];
    rest /= layout[axis];
    target += index * layout[rank + axis];
    source += index * layout[2 * rank + axis];
  }
  for (long long byte = 0; byte < item_bytes; ++byte) target[byte] = source[byte];
}
