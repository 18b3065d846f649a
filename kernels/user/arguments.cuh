// How the wrapper of a user's kernel turns its words into the kernel's arguments. nodes/arguments.py lists
// the words.
#pragma once

#include "include/graphrt/view.cuh"

namespace graphrt {

template <int kWords>
struct LaunchArgs {
  Status* status;
  u64 epoch;            // The failures that come before this node.
  u64 assert_position;  // Of this node's own failures.
  u64 stall_position;
  Pointer<i64> blocks;  // How many there are along x, if only the device knows.
  u64 grid[3], block[3], shared_bytes;
  const void* runtime;
  u64 words[kWords + 1];
};

// Each of these makes a parameter from the words from kAt on.

template <int kAt>
struct Immediate {
  template <class Parameter>
  GRAPHRT_INLINE static Parameter as(const u64* words) {
    alignas(Parameter) char bytes[sizeof(Parameter)];
    GRAPHRT_MEMCPY(bytes, words + kAt, sizeof bytes);
    return *reinterpret_cast<Parameter*>(bytes);
  }
};

template <int kAt>
struct Address {
  template <class Parameter>
  GRAPHRT_INLINE static Parameter as(const u64* words) {
    return (Parameter)(Ref{words[kAt]}.as<char>() + i64(words[kAt + 1]));
  }
};

// A scalar in memory, of any dtype.
template <int kAt, class Storage>
struct Converted {
  template <class Parameter>
  GRAPHRT_INLINE static Parameter as(const u64* words) {
    return static_cast<Parameter>(load(Address<kAt>::template as<const Storage*>(words)));
  }
};

// A vector or a struct in memory, which is aligned only as its Storage is.
template <int kAt, class Storage>
struct Copied {
  template <class Parameter>
  GRAPHRT_INLINE static Parameter as(const u64* words) {
    alignas(Parameter) Storage items[sizeof(Parameter) / sizeof(Storage)];
    const Storage* source = Address<kAt>::template as<const Storage*>(words);
    for (Storage& item : items) item = *source++;
    return *reinterpret_cast<Parameter*>(items);
  }
};

template <int kAt, int kRank>
struct Strided {
  template <class Parameter>
  GRAPHRT_INLINE static Parameter as(const u64* words) {
    Parameter view;
    view.data = Address<kAt>::template as<decltype(view.data)>(words);
    for (int axis = 0; axis < kRank; ++axis) {
      view.shape[axis] = words[kAt + 2 + axis];
      view.strides[axis] = words[kAt + 2 + kRank + axis];
    }
    return view;
  }
};

// So that the compiler sees neighbouring threads take neighbouring items.
template <int kAt, int kRank>
struct StridedRows {
  template <class Parameter>
  GRAPHRT_INLINE static Parameter as(const u64* words) {
    Parameter view = Strided<kAt, kRank>::template as<Parameter>(words);
    view.strides[kRank - 1] = 1;
    return view;
  }
};

template <class... Sources>
struct Arguments {
  template <auto kKernel, class... Parameters>
  GRAPHRT_INLINE static void call(void (*)(Parameters...), const u64* words) {
    kKernel(Sources::template as<Parameters>(words)...);
  }

  // Calls use(arguments...).
  template <class... Parameters, class Use>
  GRAPHRT_INLINE static void pass(void (*)(Parameters...), const u64* words, const Use& use) {
    use(Sources::template as<Parameters>(words)...);
  }
};

// What is known of a launch when it is compiled.
enum LaunchTraits : unsigned {
  kIsGuarded = 1,  // Something in the program can fail.
  kAsserts = 2,
  kCooperates = 4,  // Its threads wait for each other.
  kIsCounted = 8,   // `blocks` is in use.
};

}  // namespace graphrt
