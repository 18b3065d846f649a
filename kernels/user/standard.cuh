// Stands in for the small headers of C and CUDA, such as <limits.h> and <math.h>, which NVRTC does not have.
// toolchain/units.py lists them.
#pragma once

#ifdef NDEBUG
#undef assert
#define assert(...) void(0)
#endif

#define CHAR_BIT 8
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295u
#define LLONG_MAX 9223372036854775807ll
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX 18446744073709551615ull
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define LONG_MAX 9223372036854775807l
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX 18446744073709551615ul

#define FLT_EPSILON 0x1p-23f
#define FLT_MIN 0x1p-126f
#define FLT_MAX 0x1.fffffep127f
#define DBL_EPSILON 0x1p-52
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define M_E 2.71828182845904523536
#define M_LN2 0.69314718055994530942
#define M_PI 3.14159265358979323846
#define M_PI_2 (M_PI / 2)
#define M_PI_4 (M_PI / 4)
#define M_1_PI 0.31830988618379067154
#define M_LOG2E 1.44269504088896340736
#define M_LN10 2.30258509299404568402
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 (M_SQRT2 / 2)
#define CUDART_INF_F INFINITY
#define CUDART_NAN_F NAN
#define CUDART_PI_F float(M_PI)
#define CUDART_INF double(INFINITY)
#define CUDART_NAN double(NAN)
#define CUDART_PI M_PI

namespace std {
using ::abs, ::fabs, ::sqrt, ::exp, ::log, ::pow, ::sin, ::cos, ::tan, ::tanh, ::atan2, ::floor, ::ceil;
using ::fmin, ::fmax, ::fma, ::isnan, ::isinf, ::isfinite;
using ::size_t, ::asin, ::acos, ::atan, ::log2, ::log10, ::log1p, ::exp2, ::round, ::trunc, ::hypot, ::fmod,
    ::erf;
}  // namespace std
