// All of the stand-in's kernels, in one module. Types and operations are chosen at run time, so that it is
// compiled once. Everything is passed by value, so a captured launch needs no memory but its arrays.
#define KERNEL extern "C" __global__ void

constexpr int kMaxRank = 64;

// These mirror _kernels.py.
enum Type : long long { kFloat32, kFloat64, kInt32, kInt64 };
enum Operation : long long { kCast, kNegative, kSqrt, kAdd, kSubtract, kMultiply, kDivide };

struct Shape {
  long long count, rank, lengths[kMaxRank];
};

struct Operand {
  char* data;  // Null for a scalar from the host.
  long long scalar[2];
  Type type;
  long long strides[kMaxRank];
};

__device__ long long thread_index() { return blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x; }

__device__ long long offset_of(const Shape& shape, const Operand& operand, long long index) {
  long long offset = 0;
  for (long long axis = shape.rank - 1; axis >= 0; --axis) {
    offset += index % shape.lengths[axis] * operand.strides[axis];
    index /= shape.lengths[axis];
  }
  return offset;
}

__device__ const char* item_of(const Shape& shape, const Operand& source, long long index) {
  return source.data ? source.data + offset_of(shape, source, index)
                     : reinterpret_cast<const char*>(source.scalar);
}

template <class T>
__device__ T load(const Shape& shape, const Operand& source, long long index) {
  const char* item = item_of(shape, source, index);
  if (source.type == kFloat32) return static_cast<T>(*reinterpret_cast<const float*>(item));
  if (source.type == kFloat64) return static_cast<T>(*reinterpret_cast<const double*>(item));
  if (source.type == kInt32) return static_cast<T>(*reinterpret_cast<const int*>(item));
  return static_cast<T>(*reinterpret_cast<const long long*>(item));
}

template <class T>
__device__ void store(char* item, Type type, T value) {
  if (type == kFloat32) *reinterpret_cast<float*>(item) = static_cast<float>(value);
  if (type == kFloat64) *reinterpret_cast<double*>(item) = static_cast<double>(value);
  if (type == kInt32) *reinterpret_cast<int*>(item) = static_cast<int>(value);
  if (type == kInt64) *reinterpret_cast<long long*>(item) = static_cast<long long>(value);
}

template <class T>
__device__ T apply(Operation operation, T a, T b) {
  switch (operation) {
    case kNegative:
      return -a;
    case kSqrt:
      return static_cast<T>(sqrt(static_cast<double>(a)));
    case kAdd:
      return a + b;
    case kSubtract:
      return a - b;
    case kMultiply:
      return a * b;
    case kDivide:
      return a / b;
    default:
      return a;
  }
}

KERNEL cupy_copy(const __grid_constant__ Shape shape, const __grid_constant__ Operand target,
                 const __grid_constant__ Operand source, long long item_bytes) {
  const long long index = thread_index();
  if (index >= shape.count) return;
  char* to = target.data + offset_of(shape, target, index);
  const char* from = item_of(shape, source, index);
  for (long long byte = 0; byte < item_bytes; ++byte) to[byte] = from[byte];
}

// Computes in `type`. Integers are computed unsigned, so that they wrap.
KERNEL cupy_elementwise(const __grid_constant__ Shape shape, const __grid_constant__ Operand target,
                        const __grid_constant__ Operand a, const __grid_constant__ Operand b,
                        Operation operation, Type type) {
  const long long i = thread_index();
  if (i >= shape.count) return;
  char* item = target.data + offset_of(shape, target, i);
  if (type == kFloat32) {
    store(item, target.type, apply(operation, load<float>(shape, a, i), load<float>(shape, b, i)));
  } else if (type == kFloat64) {
    store(item, target.type, apply(operation, load<double>(shape, a, i), load<double>(shape, b, i)));
  } else {
    const long long result =
        apply<unsigned long long>(operation, load<long long>(shape, a, i), load<long long>(shape, b, i));
    store(item, target.type, type == kInt32 ? static_cast<int>(result) : result);
  }
}

template <class T>
__device__ T total(const Shape& shape, const Operand& source) {
  T sum = 0;
  for (long long index = 0; index < shape.count; ++index) sum += load<T>(shape, source, index);
  return sum;
}

// For one thread.
KERNEL cupy_sum(const __grid_constant__ Shape shape, const __grid_constant__ Operand target,
                const __grid_constant__ Operand source) {
  if (source.type == kFloat32 || source.type == kFloat64) {
    store(target.data, target.type, total<double>(shape, source));
  } else {
    store(target.data, target.type, static_cast<long long>(total<unsigned long long>(shape, source)));
  }
}
