// CUDA C++ for the host compiler: include this, then the device code.
//
// A kernel becomes a function that runs one thread. Whoever launches it includes simt/scheduler.h, which runs
// a block's threads on one host thread; all state is thread_local, so several host threads may each run a
// block. Nothing here needs a standard header or the C++ library.
//
// Two declarations cannot be handled by a macro, and must be rewritten in the text:
//   extern __shared__ T name[];      becomes  GRAPHRT_DYNAMIC_SHARED(name, T);
//   __shared__ alignas(N) T name;    becomes  alignas(N) __shared__ T name;
#pragma once

#include "libm.h"
#include "simt/keywords.h"
#include "simt/atomics.h"
#include "simt/collectives.h"
#include "simt/intrinsics.h"
