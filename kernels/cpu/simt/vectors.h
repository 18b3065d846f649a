// CUDA's vector types, with its alignments.
#pragma once

#include "keywords.h"

// clang-format off
#define GRAPHRT_VECTORS_BUT_THE_THIRD(name, T)                                     \
  struct name##1 { T x; };                                                         \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                               \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };    \
  constexpr name##1 make_##name##1(T x) { return {x}; }                            \
  constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
  constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
#define GRAPHRT_VECTORS(name, T) struct name##3 { T x, y, z; }; GRAPHRT_VECTORS_BUT_THE_THIRD(name, T)
// clang-format on

GRAPHRT_VECTORS(char, signed char)
GRAPHRT_VECTORS(uchar, unsigned char)
GRAPHRT_VECTORS(short, short)
GRAPHRT_VECTORS(ushort, unsigned short)
GRAPHRT_VECTORS(int, int)
GRAPHRT_VECTORS_BUT_THE_THIRD(uint, unsigned)
GRAPHRT_VECTORS(long, long)
GRAPHRT_VECTORS(ulong, unsigned long)
GRAPHRT_VECTORS(longlong, long long)
GRAPHRT_VECTORS(ulonglong, unsigned long long)
GRAPHRT_VECTORS(float, float)
GRAPHRT_VECTORS(double, double)

#undef GRAPHRT_VECTORS
#undef GRAPHRT_VECTORS_BUT_THE_THIRD
