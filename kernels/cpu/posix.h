// The few POSIX calls that the executor makes, declared here so that building it needs no system headers.
#pragma once

#include "common/types.h"

// Room for any platform's mutex, condition variable, thread attributes or signal set.
struct alignas(16) Opaque {
  char bytes[128];
};

#pragma GCC visibility push(default)
extern "C" {
int pthread_create(unsigned long* thread, const Opaque* attributes, void* (*main)(void*), void* argument);
int pthread_attr_init(Opaque* attributes);
int pthread_attr_setstacksize(Opaque* attributes, unsigned long bytes);
int pthread_attr_destroy(Opaque* attributes);
int pthread_mutex_init(Opaque* mutex, const void* attributes);
int pthread_mutex_lock(Opaque* mutex);
int pthread_mutex_unlock(Opaque* mutex);
int pthread_cond_init(Opaque* condition, const void* attributes);
int pthread_cond_wait(Opaque* condition, Opaque* mutex);
int pthread_cond_broadcast(Opaque* condition);
int sched_yield();
int clock_gettime(int clock, long* seconds_and_nanoseconds);
}
#pragma GCC visibility pop

namespace graphrt {

#ifdef __linux__
constexpr int kPreciseClock = 1, kCheapClock = 6;  // CLOCK_MONOTONIC and CLOCK_MONOTONIC_COARSE
#else
constexpr int kPreciseClock = 6, kCheapClock = 6;  // CLOCK_MONOTONIC on macOS
#endif

inline i64 nanoseconds(int clock) {
  long time[2];
  clock_gettime(clock, time);
  return time[0] * 1'000'000'000ll + time[1];
}

inline bool start_thread(void* (*main)(void*), void* argument) {
  Opaque attributes;
  unsigned long thread;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 8 << 20);  // Kernels keep their tiles on the stack.
  const bool has_started = pthread_create(&thread, &attributes, main, argument) == 0;
  pthread_attr_destroy(&attributes);
  return has_started;
}

// Tells the processor that this is a spin.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace graphrt
